"""The Appearance panel in nerfstudio's viewer. Start at `panel.py`."""
