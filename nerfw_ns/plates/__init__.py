"""Clean plates: photos without their occluders, filled from other photos. Start at `cleaner.py`."""
