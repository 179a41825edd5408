"""When a video shows each of a scene's frames."""

TIMES_FILE = "frame_times.json"
