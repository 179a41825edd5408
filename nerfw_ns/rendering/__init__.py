"""Views of a run in any look, default flights and videos. Start at `views.py`, then `looks.py` and `orbit.py`."""
