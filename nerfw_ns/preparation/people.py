"""Masking people, their animals and vehicles before features are found again.

It runs in a process of its own, as torch and COLMAP each bring an OpenMP runtime.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from nerfw_ns.capture.photos import load_preview
from nerfw_ns.preparation.layers import layer_path, write_layer
from nerfw_ns.preparation.progress import track
from nerfw_ns.preparation.workers import worker

_PATCHES, _SIDE = 300, 640
_SAMPLE, _LEAST_SHARE = 6, 0.02
"""If they cover less of each of so many photos, they are not what moves, and the others are not looked at."""


def mask_people(photos: Sequence[Path]) -> str:
    """Write the layer `moving`. Returns why that could not be done, or nothing."""
    with worker(__name__, str(photos[0].parent.absolute())) as child:
        reason, _ = child.communicate("\n".join(photo.name for photo in photos).encode())
    return f"the recogniser ended with status {child.returncode}" if child.returncode else reason.decode().strip()


def _mask(photos: Sequence[Path]) -> str:
    import torch

    from nerfw_ns.pretrained.recogniser import KINDS, load_recogniser

    if isinstance(recogniser := load_recogniser(torch.device("cpu"), fetch=True), str):
        return recogniser

    def people(photo: Path) -> np.ndarray:
        odds = recogniser(load_preview(photo, 1, _SIDE), _PATCHES)[KINDS.index("movable")].numpy()
        return cv2.dilate((odds > 0).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0

    sample = {photo: people(photo) for photo in photos[:: len(photos) // _SAMPLE + 1]}
    if max(found.mean() for found in sample.values()) >= _LEAST_SHARE:
        for photo in track(photos, "Finding people"):
            if not layer_path(photo, "moving").exists():
                write_layer(photo, "moving", sample[photo] if photo in sample else people(photo))
    return ""


if __name__ == "__main__":
    try:
        print(_mask([Path(sys.argv[1], name) for name in sys.stdin.read().split()]))
    except KeyboardInterrupt:
        sys.exit(130)
