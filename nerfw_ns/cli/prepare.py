"""`nerfw prepare`: from photos to a scene that can be trained."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from nerfw_ns.errors import InputError


@dataclass
class Prepare:
    """Pose photos and videos of one place and write a scene to train on. If interrupted, run it again to carry on."""

    source: Annotated[tyro.conf.Positional[list[str]], tyro.conf.arg(metavar="SOURCE [SOURCE ...]")]
    """Folders, videos, photos, zip or tar archives, or fsspec URLs. A scene with poses is only unpacked and checked."""
    out: tyro.conf.Positional[Path]
    """A new or empty folder for the scene."""
    feature_size: int = 1600
    """Longest side, in pixels, at which features are found. Larger photos are shrunk for this, and those of at most
    half this size are doubled. More finds more points and takes longer. The scene keeps the photos' own size."""
    frames: int | None = None
    """How many frames to take from each video, at most. By default it follows from how far the camera moves."""

    def main(self) -> None:
        from nerfw_ns.preparation.pipeline import prepare_scene
        from nerfw_ns.preparation.progress import say

        out = self.out.expanduser()
        try:
            scene = prepare_scene(self.source, out, self.feature_size, self.frames)
        except KeyboardInterrupt:
            say("Stopped. Run the same command again to carry on.")
            raise SystemExit(130) from None
        for warning in scene.warnings():
            say(f"Warning: {warning}")
        if errors := scene.errors():
            raise InputError(f"{out} is written, but cannot be trained yet. " + " ".join(errors))
        say(f"{out} is ready, with {len(scene.part('train'))} training and {len(scene.part('test'))} test photos.")
        say(f"Train it with: ns-train nerfw --data {shlex.quote(str(out))}")
