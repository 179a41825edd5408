"""Whether two runs are of one scene, from what they store of it. The name of a folder says nothing."""

import numpy as np
import torch
from PIL import Image

from nerfw_ns.data.stored_scene import posed_alike
from nerfw_ns.scene import Scene

_CELLS = 16
"""Along each side of a photo."""
_REENCODING = 3
"""The levels by which a cell can differ between two machines' thumbnails of one photo."""
_RESIZING = 8
"""The levels by which a photo's cells can differ on average between two sizes."""


class Content:
    """The cameras and the rough colours of a run's training photos."""

    def __init__(self, scene: Scene, perturbation: object) -> None:
        """A synthetic `perturbation` changes every photo but the first."""
        self._numbers = {name: number for number, name in enumerate(scene.train_names)}
        self._cameras, self._perturbation = scene.cameras, perturbation
        thumbnails = [Image.fromarray(scene.thumbnail(number)) for number in range(len(scene.train_names))]
        self._cells = np.stack([np.asarray(it.resize((_CELLS, _CELLS), Image.Resampling.BOX)) for it in thumbnails])
        self._widths = [picture.width for picture in thumbnails]

    def is_of(self, other: "Content") -> bool:
        """Whether they share photos, and each of those has the same pose and picture. Split and size may differ."""
        shared = sorted(self._numbers.keys() & other._numbers.keys(), key=self._numbers.__getitem__)
        if not shared:
            return False
        ours, theirs = ([content._numbers[name] for name in shared] for content in (self, other))
        first, second = self._cameras[torch.tensor(ours)], other._cameras[torch.tensor(theirs)]
        differences = np.abs(self._cells[ours].astype(int) - other._cells[theirs])
        if self._perturbation != other._perturbation:
            differences = differences[:1]
        # A run that was resumed at another size keeps the thumbnails of its first.
        if torch.equal(first.width, second.width) and self._widths[ours[0]] == other._widths[theirs[0]]:
            return posed_alike(first, second) and differences.max() <= _REENCODING
        return posed_alike(first, second) and differences.mean((1, 2, 3)).max() <= _RESIZING
