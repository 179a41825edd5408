"""Looks by name: a photo's, a kind of light's, the default one, or one that was saved as `looks/NAME.pt`."""

import itertools
import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from nerfw_ns.capture.names import NameIndex
from nerfw_ns.errors import InputError
from nerfw_ns.files import staged_file
from nerfw_ns.migrations.looks import upgrade_look
from nerfw_ns.models.base import WildModel
from nerfw_ns.rendering.look_groups import WORDS, LookGroups
from nerfw_ns.rendering.photo_names import find_photo
from nerfw_ns.rendering.views import Look
from nerfw_ns.storage import FORMAT_VERSION, check_version, load_file, save_file

DEFAULT = "default"
_SAVED_NAME = re.compile(r"\w([\w .-]{0,58}\w)?")
_REGROUP_AFTER = 1.25
"""During training, looks are grouped anew whenever the number of steps has grown by this factor."""


class LookMix(NamedTuple):
    """A look as the viewer's panel makes it, by names, so that a camera path can record it."""

    first: str
    second: str
    blend: float
    """From the first look at 0 to the second at 1."""
    shifts: tuple[float, ...]
    """Along the codes' principal axes, in standard deviations."""


class LookBook:
    """Every look that a run can name."""

    def __init__(self, model: WildModel, run: Path) -> None:
        self.model, self.folder = model, run / "looks"
        self._groups, self._groups_step = LookGroups(model), model.step

    def groups(self) -> LookGroups:
        if self.model.step > _REGROUP_AFTER * self._groups_step:
            self._groups, self._groups_step = LookGroups(self.model), self.model.step
        return self._groups

    def words(self) -> dict[str, list[int]]:
        """The kinds of light that the run has, each with its photos."""
        return self.groups().by_word if self.model.config.use_appearance else {}

    def saved_names(self) -> list[str]:
        stems = (path.stem for path in self.folder.glob("*.pt"))
        return sorted(stem for stem in stems if _SAVED_NAME.fullmatch(stem) and not self._is_taken(stem))

    def readable(self) -> tuple[list[str], dict[str, InputError]]:
        """The saved looks that can be used, and what is wrong with each of the others."""
        names, problems = self.saved_names(), {}
        for name in names:
            try:
                self.find(name)
            except InputError as error:
                problems[name] = error
        return [name for name in names if name not in problems], problems

    def find(self, name: str) -> Look:
        """A saved look or a photo goes before a word. A held-out photo's look is fitted, which needs the photo."""
        if name == DEFAULT:
            return self.model.looks.default()
        saved = self.saved_names()
        if name in saved:
            return self._load(self.folder / f"{name}.pt")
        word, scene = name.casefold(), self.model.scene
        if word in WORDS and not NameIndex(scene.names).find(name):
            if word not in self.words():
                raise InputError(f"No photo of this run has the light of {name!r}. {self._offer()}")
            return self.model.looks.of(self.words()[word][0])
        try:
            photo = find_photo(scene, name, "photo or saved look", [DEFAULT, *saved])
        except InputError as error:
            raise InputError(f"{error} {self._offer()}") from None
        return self.model.look_of(photo)

    def mix(self, mix: LookMix) -> Look:
        look = self.find(mix.first)
        if mix.blend:
            look = torch.lerp(look, self.find(mix.second), mix.blend)
        if any(mix.shifts):
            axes = self.model.looks.principal_axes()[1][: len(mix.shifts)]
            look = look + look.new_tensor(mix.shifts[: len(axes)]) @ axes
        return look

    def _offer(self) -> str:
        if not self.words():
            return "It was trained without appearance codes, so it has only the default look."
        return f"Its kinds of light are: {', '.join(self.words())}. `nerfw looks` shows them."

    def check_name(self, name: str) -> None:
        if not _SAVED_NAME.fullmatch(name):
            raise InputError(
                f"A look cannot be called {name!r}. Use up to 60 letters, digits, spaces, dots and dashes, "
                "with a letter or digit at each end."
            )
        if self._is_taken(name):
            raise InputError(f"{name!r} already names a photo or the default look. Choose another name.")

    def save(self, name: str, look: Look, replace: bool = False) -> Path:
        """Another saved look of this name gets a number, unless the user has agreed to `replace` it."""
        self.check_name(name)
        path, code = self.folder / f"{name}.pt", look.detach().float().cpu().clone()
        if path.is_file() and not replace:
            with suppress(InputError):
                if torch.equal(self._load(path).cpu(), code):
                    return path
            numbered = (path.with_stem(f"{name[:54]}-{number}") for number in itertools.count(1))
            earlier = next(file for file in numbered if not (os.path.lexists(file) or self._is_taken(file.stem)))
            with staged_file(earlier) as draft:
                shutil.copyfile(path, draft)
            print(f"The earlier look {name!r} is now called {earlier.stem!r}.", file=sys.stderr)
        save_file({"format_version": FORMAT_VERSION, "code": code}, path)
        return path

    def _is_taken(self, name: str) -> bool:
        return name == DEFAULT or name in self.model.scene.names

    def _load(self, path: Path) -> Look:
        state = load_file(path)
        check_version(state.get("format_version") if isinstance(state, dict) else None, path)
        if isinstance(code := state.get("code"), Tensor):
            code = upgrade_look(code, state["format_version"], self.model)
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
