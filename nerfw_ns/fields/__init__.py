"""The parts of the model, one to a file: `static`, `sky`, `ground`, `occluders`, `response` and `poses`.

`parts.py` says what each kind of part must do, and `models/nerfw.py` puts them together.
"""
