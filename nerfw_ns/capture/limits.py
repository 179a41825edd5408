"""The largest input that is accepted. Each limit is far above real use, and stops a damaged file early."""

MAX_PHOTO_PIXELS = 160_000_000
MAX_PHOTOS = 100_000
MAX_POINTS = 50_000_000
MAX_COORDINATE = 1e15
"""A point, a camera or a depth that lies further out counts as infinite."""
MAX_SPLIT_BYTES = 64 << 20
MAX_TRANSFORMS_BYTES = 512 << 20
MAX_MODEL_BYTES = 16 << 30
