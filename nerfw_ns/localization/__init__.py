"""The camera and the look of a photo from outside the run, and relighting it. Start at `locator.py`."""
