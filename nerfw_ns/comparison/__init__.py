"""The scores of several runs in one table. Start at `results.py`, then `table.py`."""
