"""Looks by name: a photo's, the default one, or one that was saved with the run as `looks/NAME.pt`."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from nerfw_ns.errors import InputError
from nerfw_ns.models.base import WildModel
from nerfw_ns.outputs.naming import find_photo
from nerfw_ns.storage import FORMAT_VERSION, check_version, load_file, save_file

DEFAULT = "default"
Look = Float[Tensor, " code"]
_SAVED_NAME = re.compile(r"\w([\w .-]{0,58}\w)?")


class LookBook:
    """Every look that a run can name."""

    def __init__(self, model: WildModel, run: Path) -> None:
        self.model, self.folder = model, run / "looks"

    def saved_names(self) -> list[str]:
        stems = (path.stem for path in self.folder.glob("*.pt"))
        return sorted(stem for stem in stems if _SAVED_NAME.fullmatch(stem) and not self._is_taken(stem))

    def find(self, name: str) -> Look:
        """A held-out photo's look has to be fitted, which needs the photo."""
        if name == DEFAULT:
            return self.model.looks.default()
        saved = self.saved_names()
        if name in saved:
            return self._load(self.folder / f"{name}.pt")
        return self.model.look_of(find_photo(self.model.scene, name, "photo or saved look", [DEFAULT, *saved]))

    def check_name(self, name: str) -> None:
        if not _SAVED_NAME.fullmatch(name):
            raise InputError(
                f"A look cannot be called {name!r}. Use up to 60 letters, digits, spaces, dots and dashes, "
                "with a letter or digit at each end."
            )
        if self._is_taken(name):
            raise InputError(f"{name!r} already names a photo or the default look. Choose another name.")

    def save(self, name: str, look: Look) -> Path:
        """Replaces a saved look of the same name."""
        self.check_name(name)
        path = self.folder / f"{name}.pt"
        save_file({"format_version": FORMAT_VERSION, "code": look.detach().float().cpu().clone()}, path)
        return path

    def _is_taken(self, name: str) -> bool:
        return name == DEFAULT or name in self.model.scene.names

    def _load(self, path: Path) -> Look:
        state = load_file(path)
        check_version(state.get("format_version") if isinstance(state, dict) else None, path)
        code = state.get("code")
        if not isinstance(code, Tensor) or code.shape != self.model.looks.codes.shape[1:] or not code.isfinite().all():
            raise InputError(f"{path} is not a look of this run. Delete it and save the look again.")
        return code.to(self.model.looks.codes)


def blend_through(looks: Sequence[Look], count: int) -> list[Look]:
    """`count` looks that run evenly from the first to the last, through those between."""
    blends = []
    for place in torch.linspace(0, len(looks) - 1, count).tolist():
        before = int(place)
        blends.append(torch.lerp(looks[before], looks[min(before + 1, len(looks) - 1)], place - before))
    return blends


def varied_photos(model: WildModel, count: int) -> list[int]:
    """Up to `count` training photos whose looks differ most, starting near the default look.

    The oddest tenth are passed over: they are more often faulty photos than rare light.
    """
    codes = model.looks.codes.detach()
    oddness = (codes - codes.mean(0)).norm(dim=-1)
    candidates = oddness.argsort(stable=True)[: max(count, len(codes) - len(codes) // 10)]
    codes = codes[candidates]
    chosen = [int((codes - model.looks.default()).norm(dim=-1).argmin())]
    while len(chosen) < min(count, len(codes)):
        distances = torch.cdist(codes, codes[chosen]).amin(1)
        distances[chosen] = -1
        chosen.append(int(distances.argmax()))
    return candidates[chosen].tolist()
