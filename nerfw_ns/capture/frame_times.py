"""When a video shows each of a scene's frames. `nerfw prepare` writes it down, so that exported cameras keep time."""

import json
from pathlib import Path

from nerfw_ns.capture.limits import MAX_SPLIT_BYTES
from nerfw_ns.capture.text import read_text
from nerfw_ns.errors import InputError

TIMES_FILE = "frame_times.json"
_LONGEST = 1e7


def read_frame_times(root: Path) -> dict[str, float]:
    """In seconds, by the photo's name. Empty if the scene has no such file."""
    if not (path := root / TIMES_FILE).exists():
        return {}
    try:
        times = {name: float(seconds) for name, seconds in json.loads(read_text(path, MAX_SPLIT_BYTES)).items()}
        if all(abs(seconds) < _LONGEST for seconds in times.values()):
            return times
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    raise InputError(f"{path} does not give a number of seconds for each photo's name. Correct it, or delete it.")
