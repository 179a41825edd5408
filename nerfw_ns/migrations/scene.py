"""A run's stored scene."""

from pathlib import Path
from typing import Any

from nerfw_ns.evidence import gather_evidence
from nerfw_ns.scene import SCENE_FILE, Scene, decode_thumbnail, numbered_cameras, portable_source
from nerfw_ns.storage import check_version, load_file


def load_scene(run: Path) -> Scene:
    """In any format."""
    state = load_file(run / SCENE_FILE)
    version = state.pop("format_version", None)
    check_version(version, run / SCENE_FILE)
    state["cameras"] = numbered_cameras([state["cameras"]])
    return Scene(**(_from_2(state) if version < 3 else state))


def _from_2(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has no evidence, and nor has a run that was resumed from it."""
    del state["ground_blur"]
    state["source"] = portable_source(state["source"])
    state["protocol"] = {"whole": "first-look"}.get(state["protocol"], state["protocol"])
    state["footprints"] = state.pop("sights", None)
    if state["footprints"] is None:
        pictures = [decode_thumbnail(jpeg) for jpeg in state["thumbnails"]]
        state |= gather_evidence(state["cameras"][: len(pictures)], state["points"], None, pictures)._asdict()
    return state
