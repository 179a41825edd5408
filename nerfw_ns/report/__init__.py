"""One HTML page that says whether a run is good. Start at `page.py`; `verdict.py` has the rules."""
