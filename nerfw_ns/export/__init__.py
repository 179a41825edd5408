"""A run as a web page, Gaussian splats or a textured mesh. Start at `writer.py`."""
