"""Fitting a held-out photo's look and pose, and scoring its render. Start at `scoring.py`."""
