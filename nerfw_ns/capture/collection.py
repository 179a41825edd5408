"""Reading a whole scene. Training and `nerfw check` both start here, so they say the same things."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int64

from nerfw_ns.capture.assignment import find_split, thin, with_test_photos
from nerfw_ns.capture.consistency import reconcile
from nerfw_ns.capture.copies import twin_notes, twins_of
from nerfw_ns.capture.framing import Frame, choose_frame
from nerfw_ns.capture.inspection import Kind, PhotoFile, Problem, inspect_files, inspect_poses, photo_paths
from nerfw_ns.capture.layouts import Layout, read_layout
from nerfw_ns.capture.masks import mask_readings, with_masks
from nerfw_ns.capture.reconstruction import View
from nerfw_ns.capture.records import MaskChoice, Photo
from nerfw_ns.capture.splits import Split
from nerfw_ns.capture.triangulation import with_triangulated_points
from nerfw_ns.errors import InputError
from nerfw_ns.messages import counted, some
from nerfw_ns.settings import Range

DEFAULT_MAX_SIDE = 1600
DOWNSCALE_FACTORS, MAX_SIDES = Range(0.125, 1e4), Range(1)

_FEWEST_SOUND_PHOTOS = 4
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
    disagreements: tuple[str, ...] = ()
    """Errors, if the poses fit neither the points nor the photos."""
    files: dict[str, PhotoFile] = field(default_factory=dict)
    twins: dict[str, str] = field(default_factory=dict)
    """The photos that a generated split leaves out, each with the held-out photo whose picture it has."""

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
        errors = list(self.disagreements)
        missing = [problem.name for problem in self.problems if problem.kind == "missing"]
        if missing and not self.skip_missing:
            errors.append(
                f"{self.layout.images} lacks {counted(len(missing), 'photo')} that {source} poses: {some(missing)}. "
                "Restore what is missing, or add `--skip-missing True` after the dataparser's name (`nerfw-data`)."
            )
            if not "".join(missing).isascii():
                errors[-1] += " If a zip file from another system garbled the names, unpack it again in its code page."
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
    stored_split: Split | None = None,
    masks: MaskChoice = "auto",
    synthetic: bool | None = None,
    triangulate: bool = False,
) -> Collection:
    """Raises `InputError` if poses or split cannot be read. Trouble with single photos is in `Collection.errors`.

    A run's `stored_split` takes the place of the scene's own, and of the flags that thin it. `synthetic` is as for
    `read_layout`. With `triangulate`, real photos whose poses come without sparse points get some.
    """
    if downscale_factor is not None:
        DOWNSCALE_FACTORS.check("--downscale-factor", downscale_factor)
    MAX_SIDES.check("--max-side", max_side)
    layout = read_layout(data, synthetic)
    paths = photo_paths(layout)
    masked, mask_warnings = with_masks(layout, paths, masks)
    reconstruction = replace(layout.reconstruction, views=masked)
    views = {view.name: view for view in reconstruction.views}
    found, split_warnings = find_split(layout, split_file) if stored_split is None else (stored_split, [])
    if stored_split is not None:
        train_every, validation_every = 1, 0
        if unposed := sorted({*stored_split.train, *stored_split.test, *stored_split.val} - set(views)):
            raise InputError(
                f"{reconstruction.source} holds another set of photos than the run: it does not pose {some(unposed)}. "
                "Give the data that the run was trained on."
            )

    used = list(views) if found is None else found.train + found.test + found.val
    files, problems = inspect_files(layout, [views[name] for name in used], paths)
    verified, pose_problems = inspect_poses([views[name] for name in files], reconstruction.points)
    unfit = frozenset(problem.name for problem in problems + pose_problems)
    if len(used) - len(unfit) < _FEWEST_SOUND_PHOTOS:  # Better a suspect test photo than none.
        unfit = frozenset(problem.name for problem in problems if problem.unusable)
    listed, made_warnings = with_test_photos(found, used, unfit)
    twins = dict[str, str]()

    def without_twins(split: Split, held_out: Sequence[str]) -> Split:
        twins.update(twins_of(held_out, split.train, views, files, reconstruction.points))
        return replace(split, train=[name for name in split.train if name not in twins])

    # A split that was given is kept to the letter, and none of its test photos is looked at.
    if found is None or not (found.test or found.val):
        listed = without_twins(listed, listed.test)
    split = thin(listed, train_every, validation_every)
    if validation_every:
        split = without_twins(split, split.val)

    as_read, training = reconstruction, {name: files[name] for name in split.train if name in files}
    reconstruction, disagreements = reconcile(as_read, training)
    if reconstruction.views is not as_read.views or reconstruction.points is not as_read.points:
        views = {view.name: view for view in reconstruction.views}
        verified, pose_problems = inspect_poses([views[name] for name in files], reconstruction.points)
    layout, problems = replace(layout, reconstruction=reconstruction), problems + pose_problems
    readings, reading_warnings = mask_readings(layout, files, verified, split.train, masks)
    # This comes after the masks are read, because an opened run does not triangulate and must read them alike.
    if triangulate and not (len(reconstruction.points) or layout.synthetic or disagreements):
        # These points come from only some of the photos, so seeing none of them says nothing against a pose.
        reconstruction = with_triangulated_points(reconstruction, training)
        views = {view.name: view for view in reconstruction.views}
        layout, verified = replace(layout, reconstruction=reconstruction), {name: views[name] for name in files}

    factor = downscale_factor or automatic_factor(list(files.values()), max_side)
    shots = {}
    for name, file in files.items():
        width, height = (int(side // factor) for side in file.size)
        if min(width, height) < 2:
            problems = [problem for problem in problems if (problem.kind, problem.name) != ("tiny", name)]
            problems.append(Problem("tiny", name, f"{width}x{height} at --downscale-factor {factor:g}"))
            continue
        background = _WHITE if layout.synthetic else None
        photo = Photo(name, file.path, width, height, file.mask_path, file.orientation, background)
        shots[name] = Shot(replace(photo, mask_reading=readings.get(name)), verified[name])

    train = [shots[name] for name in split.train if name in shots]
    point_indices = _seen_points([views[shot.photo.name] for shot in train], len(reconstruction.points))
    frame = _BLENDER_FRAME
    if train and not layout.synthetic:
        poses = np.array([_upright_pose(shot.view, files[shot.photo.name]) for shot in train])
        points = reconstruction.points[point_indices]
        frame = choose_frame(poses, points, reconstruction.z_is_up)
        if not len(points) and reconstruction.depth_range is not None:
            near, far = reconstruction.depth_range
            # Cameras that all face one way do not say how far off the place is.
            if not near < np.median(np.sum((poses[:, :, 3] - frame.centre) * poses[:, :, 2], axis=1)) < far:
                frame = choose_frame(poses, np.concatenate([_in_focus(shot.view, near, far) for shot in train]))
    notes = [
        *layout.notes,
        *reconstruction.warnings,
        *split_warnings,
        *made_warnings,
        *twin_notes(twins),
        *mask_warnings,
        *reading_warnings,
    ]
    if stored_split is not None:  # A run that exists must open, whatever is thought of its data.
        notes, disagreements = notes + disagreements, []
    return Collection(
        layout, listed, split, shots, factor, frame, point_indices, problems, notes, skip_missing,
        tuple(disagreements), files, twins,
    )  # fmt: skip


def _in_focus(view: View, near: float, far: float) -> Float[np.ndarray, "point 3"]:
    """Stand-ins for sparse points, across the photo, a quarter and three quarters of the way in inverse depth."""
    places = np.array([(x, y) for x in (0.1, 0.5, 0.9) for y in (0.1, 0.5, 0.9)])
    rays = view.lens.rays(places * view.lens.size)
    depths = 1 / np.array([0.75 / near + 0.25 / far, 0.25 / near + 0.75 / far])
    return (depths[:, None, None] * rays / -rays[:, 2:]).reshape(-1, 3) @ view.pose[:, :3].T + view.pose[:, 3]


def automatic_factor(files: Sequence[PhotoFile], max_side: int) -> int:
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
