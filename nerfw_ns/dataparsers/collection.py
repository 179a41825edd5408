"""Reading a whole scene. Training and `nerfw check` both start here, so they say the same things."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int64

from nerfw_ns.dataparsers.assignment import find_split, thin, with_test_photos
from nerfw_ns.dataparsers.framing import Frame, choose_frame
from nerfw_ns.dataparsers.inspection import Kind, PhotoFile, Problem, inspect_files, inspect_poses
from nerfw_ns.dataparsers.layouts import Layout, read_layout
from nerfw_ns.dataparsers.reconstruction import View
from nerfw_ns.dataparsers.records import Photo
from nerfw_ns.dataparsers.splits import Split
from nerfw_ns.dataparsers.text import counted, some
from nerfw_ns.errors import InputError

DEFAULT_MAX_SIDE = 1600

_WHITE = (255, 255, 255)
_BLENDER_FRAME = Frame(np.eye(3), np.zeros(3), 1 / 1.5)
_UPRIGHT_AXES = {
    3: np.diag([-1.0, -1, 1]),
    6: np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]]),
    8: np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]),
}
"""By EXIF orientation: the upright photo's right, up and back, in the axes of a camera posed on the stored pixels."""
_ADJECTIVES: dict[Kind, str] = {
    "missing": "missing",
    "unreadable": "unreadable",
    "wrong_shape": "cropped or turned",
    "tiny": "tiny",
    "badly_posed": "badly posed",
}


@dataclass(frozen=True)
class Shot:
    """A usable photo with its camera."""

    photo: Photo
    view: View
    """With only the observations that agree with its pose."""


@dataclass(frozen=True)
class Collection:
    layout: Layout
    listed: Split
    """The split as read or made: before thinning, and with the photos that turned out unusable."""
    split: Split
    """After thinning, and still with the unusable photos."""
    shots: dict[str, Shot]
    downscale_factor: float
    frame: Frame
    point_indices: Int64[np.ndarray, " point"]
    """The sparse points that training photos see."""
    problems: list[Problem]
    notes: list[str]
    """Warnings that are about no single photo."""
    skip_missing: bool

    def part(self, name: str) -> list[Shot]:
        """The usable photos of `train`, `val` or `test`."""
        return [self.shots[photo] for photo in getattr(self.split, name) if photo in self.shots]

    def warnings(self, names_each: int = 20) -> list[str]:
        """The notes, then one line for each kind of problem."""
        groups: dict[tuple[Kind, bool], list[str]] = {}
        for problem in self.problems:
            key = (problem.kind, problem.name not in self.shots)
            groups.setdefault(key, []).append(f"{problem.name} ({problem.detail})")
        return self.notes + [
            f"{counted(len(names), _ADJECTIVES[kind] + ' photo')}, {'left out' if out else 'kept'}: "
            f"{some(names, names_each)}."
            for (kind, out), names in groups.items()
        ]

    def errors(self) -> list[str]:
        """What must be put right before training can start."""
        source = self.layout.reconstruction.source
        errors = []
        missing = [problem.name for problem in self.problems if problem.kind == "missing"]
        if missing and not self.skip_missing:
            errors.append(
                f"{self.layout.images} lacks {counted(len(missing), 'photo')} that {source} poses: {some(missing)}. "
                "Restore what is missing, or add `--skip-missing True` after the dataparser's name (`nerfw-data`)."
            )
        test = set(self.split.test)
        errors += [
            f"The test photo {self.layout.images / problem.name} is {_ADJECTIVES[problem.kind]}: {problem.detail}. "
            "Scores would change without it. Put it right, or take it out of the split."
            for problem in self.problems
            if problem.unusable and problem.kind != "missing" and problem.name in test
        ]
        origin = self.split.source or source
        if not self.split.train:
            example = self.layout.reconstruction.views[0].name
            errors.append(
                f"{origin} gives no training photo. It needs rows that say train, have an id if it has that column, "
                f"and name photos that the model poses, such as {example}."
            )
        elif not self.part("train"):
            reasons = [f"{problem.name} ({problem.detail})" for problem in self.problems if problem.unusable]
            errors.append(f"No training photo in {self.layout.images} can be used: {some(reasons, 3)}. Restore them.")
        elif not self.part("test") and not errors:
            errors.append(
                f"{origin} leaves no test photo. A scene needs one to train on and one to hold out: add more."
            )
        return errors


def read_collection(
    data: Path,
    *,
    split_file: Path | None = None,
    downscale_factor: float | None = None,
    max_side: int = DEFAULT_MAX_SIDE,
    train_every: int = 1,
    validation_every: int = 0,
    skip_missing: bool = False,
) -> Collection:
    """Raises `InputError` if poses or split cannot be read. Trouble with single photos is in `Collection.errors`."""
    if downscale_factor is not None and not 0.125 <= downscale_factor < math.inf:
        raise InputError(f"--downscale-factor is {downscale_factor:g}. Give a number such as 1, 2 or 4.")
    if max_side < 1:
        raise InputError(f"--max-side is {max_side}. Give a number of pixels, such as {DEFAULT_MAX_SIDE}.")
    layout = read_layout(data)
    reconstruction = layout.reconstruction
    views = {view.name: view for view in reconstruction.views}
    found, split_warnings = find_split(layout, split_file)

    used = list(views) if found is None else found.train + found.test + found.val
    files, problems = inspect_files(layout, [views[name] for name in used])
    verified, pose_problems = inspect_poses([views[name] for name in files], reconstruction.points)
    problems += pose_problems
    unfit = frozenset(problem.name for problem in problems)
    if len(used) - len(unfit) < 4:  # Better a suspect test photo than none.
        unfit = frozenset(problem.name for problem in problems if problem.unusable)
    listed, made_warnings = with_test_photos(found, used, unfit)
    split = thin(listed, train_every, validation_every)

    factor = downscale_factor or _automatic_factor(list(files.values()), max_side)
    shots = {}
    for name, file in files.items():
        width, height = (int(side // factor) for side in file.size)
        if min(width, height) < 2:
            problems = [problem for problem in problems if (problem.kind, problem.name) != ("tiny", name)]
            problems.append(Problem("tiny", name, f"{width}x{height} at --downscale-factor {factor:g}"))
            continue
        background = _WHITE if layout.synthetic else None
        photo = Photo(name, file.path, width, height, file.mask_path, file.orientation, background)
        shots[name] = Shot(photo, verified[name])

    train = [shots[name] for name in split.train if name in shots]
    point_indices = _seen_points([views[shot.photo.name] for shot in train], len(reconstruction.points))
    frame = _BLENDER_FRAME
    if train and not layout.synthetic:
        poses = np.array([_upright_pose(shot.view, files[shot.photo.name]) for shot in train])
        frame = choose_frame(poses, reconstruction.points[point_indices])
    notes = [*layout.notes, *reconstruction.warnings, *split_warnings, *made_warnings]
    if layout.masks is not None and not any(file.mask_path for file in files.values()):
        notes.append(f"No file in {layout.masks} is named like a photo, so no mask is used. a.jpg takes a.png.")
    return Collection(layout, listed, split, shots, factor, frame, point_indices, problems, notes, skip_missing)


def _automatic_factor(files: Sequence[PhotoFile], max_side: int) -> int:
    """The smallest whole K for which the median photo's longer side // K is at most `max_side`."""
    return int(np.median([max(file.size) for file in files] or [0])) // (max_side + 1) + 1


def _seen_points(train: Sequence[View], count: int) -> Int64[np.ndarray, " point"]:
    """All points, if the model does not say who saw them."""
    seen = np.zeros(count, bool)
    for view in train:
        seen[view.point_indices] = True
    return np.flatnonzero(seen) if seen.any() else np.arange(count)


def _upright_pose(view: View, file: PhotoFile) -> Float[np.ndarray, "3 4"]:
    """A phone held upright stores its photo sideways, and is posed so."""
    if file.orientation != 1 or file.header.orientation not in _UPRIGHT_AXES:
        return view.pose
    return np.column_stack([view.pose[:, :3] @ _UPRIGHT_AXES[file.header.orientation], view.pose[:, 3]])
