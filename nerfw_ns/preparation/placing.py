"""Structure from motion in rounds: a cheap one for all photos, and another for each fault that its result shows."""

import copy
import ctypes
import platform
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap

from nerfw_ns.files import discard
from nerfw_ns.messages import counted
from nerfw_ns.preparation import agreement, lenses
from nerfw_ns.preparation.features import extract_features, forget_features
from nerfw_ns.preparation.intake import Copy
from nerfw_ns.preparation.layers import layer_path
from nerfw_ns.preparation.mapping import (
    MIN_PLACED,
    PHOTOS_A_SHARED_LENS,
    assign_cameras,
    drop_photos,
    reconstruct,
    save_snapshot,
)
from nerfw_ns.preparation.matching import cut_links, match_features, verify_again
from nerfw_ns.preparation.motion import fits_loosely, moving_share
from nerfw_ns.preparation.overlays import mask_overlays
from nerfw_ns.preparation.parallax import holds_depth
from nerfw_ns.preparation.people import mask_people
from nerfw_ns.preparation.progress import say
from nerfw_ns.preparation.refusals import FIXED_CAMERA, LOOSE, MOVING, NO_DEPTH, Unposable
from nerfw_ns.preparation.stamps import mask_stamps

Models = list[pycolmap.Reconstruction]
"""The groups of photos that fit together, largest first."""


@dataclass(frozen=True)
class Retries:
    """When a model is made again."""

    few_photos: int = 100
    """Only a collection of at most so many is tried from other starts, or matched again as a whole."""
    other_starts: int = 4
    """First photos that are tried, after a model that stays small or bends its lenses."""
    most_distortion: float = 0.1
    """The median lens of a sound model has less radial distortion than this."""
    most_leftovers: float = 0.25
    """If a larger share of the photos is not placed, all get more features, and not only those."""
    least_folded: float = 0.1
    """If a smaller share of the photos disagree with the rest, they are dropped without another attempt."""
    most_kept: float = 0.8
    """A model that mends another must have this share of its photos. One that shrinks may only hide the fault."""
    fisheye_focals: tuple[float, ...] = (0.45, 0.6)
    """A fisheye starts from these focal lengths in turn, as shares of the photo's longer side."""
    fisheye_lead: float = 1.1
    """A fisheye lens must do so many times as well as an ordinary one."""
    restless: float = 0.12
    """From this `moving_share`, what moves is looked for."""
    hopeless: float = 0.14
    """If as much is left in the end, or twice as much with patterns, the poses may as well follow it as the place."""


_RETRIES = Retries()


class Placing:
    """The work on one set of photos. It keeps its state in `scratch`, and carries on from what it finds there."""

    def __init__(self, photos: Sequence[Copy], scratch: Path, feature_size: int) -> None:
        self._photos, self._scratch, self._feature_size = photos, scratch, feature_size
        self._folder = photos[0].path.parent
        self._ids: dict[str, int] = {}
        self.disagreeing: set[str] = set()
        """The photos that were placed, and dropped again."""

    @property
    def _database(self) -> Path:
        return self._scratch / "database.db"

    @property
    def _snapshots(self) -> Path:
        return self._scratch / "snapshots"

    def run(self) -> Models:
        """Raises `Unposable` if it can tell why there are no right poses."""
        pycolmap.logging.logtostderr, pycolmap.logging.minloglevel = True, int(pycolmap.logging.FATAL)
        _reuse_freed_memory()
        if mask_overlays(self._photos) == len(self._photos):
            raise Unposable(FIXED_CAMERA)
        extract_features(self._database, self._photos, self._feature_size)
        match_features(self._database)
        if stamped := mask_stamps(self._database, self._photos):
            discard(self._snapshots, self._scratch)
            self._look_again(stamped, thorough=False)

        with pycolmap.Database.open(self._database) as store:
            self._ids = {image.name: image.image_id for image in store.read_all_images()}
        groups = lenses.same_lens(self._photos)
        assign_cameras(self._database, {name: self._ids[group[0]] for group in groups for name in group})
        deep = holds_depth(self._database)
        models = self._with_fisheyes(self._map()) if deep else []
        restless, unseen = self._is_restless(models), ""
        if restless and not (unseen := mask_people([photo.path for photo in self._photos])):
            models = self._without_people(models)
        if not models and not deep:
            raise Unposable(NO_DEPTH)
        if not (restless and self._is_spoilt(models)):  # A lens for each photo would only hide what moves.
            models = self._with_zooms(models)
        models = self._checked(self._with_leftovers(models))
        if restless and self._is_spoilt(models):
            raise Unposable(MOVING + (f" People were not looked for, because {unseen}." if unseen else ""))
        if models:
            models[0] = lenses.with_shared_zooms(models[0], [[self._ids[name] for name in group] for group in groups])
            if fits_loosely(self._database, models[0]):
                say(f"Warning: {LOOSE}")
        return models

    def _is_restless(self, models: Models) -> bool:
        if not models or 2 * models[0].num_reg_images() < len(self._photos) or lenses.is_impossible(models[0]):
            return True
        return moving_share(self._database, models[0]) > _RETRIES.restless

    def _is_spoilt(self, models: Models) -> bool:
        return bool(models) and (
            moving_share(self._database, models[0], spare_patterns=True) > _RETRIES.hopeless
            or moving_share(self._database, models[0]) > 2 * _RETRIES.hopeless
        )

    def _look_again(self, photos: Sequence[Copy], thorough: bool) -> None:
        """Find and match these photos' features anew."""
        names = {photo.path.name for photo in photos}
        forget_features(self._database, names)
        extract_features(self._database, photos, self._feature_size, thorough)
        match_features(self._database, names if thorough else frozenset())

    def _own_lenses(self, names: Sequence[str]) -> None:
        """But for fisheyes, which one photo does not determine."""
        with pycolmap.Database.open(self._database) as store:
            cameras = {name: store.read_camera(store.read_image(self._ids[name]).camera_id) for name in names}
        assign_cameras(self._database, {name: None for name in names if cameras[name].is_perspective_pinhole()})

    def _fork(self) -> "Placing":
        """A trial, which starts with these features and matches but no model. It changes nothing unless adopted."""
        fork = copy.copy(self)
        fork._scratch = self._scratch / "fork"
        discard(fork._scratch, self._scratch)
        fork._scratch.mkdir()
        shutil.copyfile(self._database, fork._database)
        return fork

    def _adopt(self, fork: "Placing", models: Models) -> Models:
        discard(self._snapshots, self._scratch)
        fork._database.replace(self._database)
        return self._kept(models)

    def _with_fisheyes(self, models: Models) -> Models:
        if not (suspects := lenses.fisheye_suspects(self._database, models[0] if models else None)):
            return models
        for focal in _RETRIES.fisheye_focals:
            fork = self._fork()
            lenses.make_fisheyes(fork._database, suspects, focal)
            verify_again(fork._database)
            other = reconstruct(fork._database, self._folder, fork._snapshots)
            least = _RETRIES.fisheye_lead * _merit(models[0]) if models else 0
            if other and lenses.has_fisheye(other[0]) and _merit(other[0]) > least:
                say("The photos bend straight lines, so they are posed with a fisheye lens.")
                return self._adopt(fork, other)
        return models

    def _without_people(self, models: Models) -> Models:
        """A parked car or a statue may be the very subject, so they must contradict the poses that the rest gives."""
        layers = [path for photo in self._photos if (path := layer_path(photo.path, "moving")).exists()]
        if not layers:
            return models
        fork = self._fork()
        fork._look_again(self._photos, thorough=True)
        if not holds_depth(fork._database):
            raise Unposable(NO_DEPTH)
        other = fork._map()
        if other and (not models or moving_share(self._database, other[0]) > _RETRIES.restless):
            say(f"People or vehicles are in {counted(len(layers), 'photo')}, so the poses rest on what is round them.")
            return self._adopt(fork, other)
        for layer in layers:
            discard(layer, self._folder)
        return models

    def _with_zooms(self, models: Models) -> Models:
        """With a lens for each photo that calls for one."""
        if not models or not (zoomed := lenses.zoomed_photos(models[0])):
            return models
        fork = self._fork()
        fitting = set(models[0].reg_image_ids()).difference(zoomed)
        fork._own_lenses([name for name, photo in self._ids.items() if photo not in fitting])
        frames = [self._ids[photo.path.name] for photo in self._photos if photo.original.seconds is not None]
        if not (other := fork._map()) or lenses.zoom_flickers(other[0], frames):
            return models
        say("The photos are not all at one zoom, so each zoom gets a lens of its own.")
        return self._adopt(fork, other)

    def _with_leftovers(self, models: Models) -> Models:
        """The photos that were not placed get more features, and are matched with more care."""
        placed = {image.name for model in models[:1] for image in model.images.values()}
        leftovers, count = [photo for photo in self._photos if photo.path.name not in placed], len(self._photos)
        if not leftovers:
            return models
        if count <= _RETRIES.few_photos and len(leftovers) > _RETRIES.most_leftovers * count:
            # Whole sides are missing. What joins them needs more features in the placed photos too.
            discard(self._snapshots, self._scratch)
            self._look_again(self._photos, thorough=True)
        else:
            self._look_again(leftovers, thorough=True)
            self._own_lenses([photo.path.name for photo in leftovers])
        return self._map()

    def _checked(self, models: Models) -> Models:
        """Without the photos that disagree with the rest, unless another model has them all agree."""
        if not models:
            return models
        groups = self._agreeing(models[0])
        if len(groups[0]) < (1 - _RETRIES.least_folded) * models[0].num_reg_images():
            say("Some poses contradict what the photos share, as happens where two sides look alike. Trying again.")
            least = _RETRIES.most_kept * models[0].num_reg_images()
            for other in self._unfolded():
                parts = self._agreeing(other[0])
                if len(parts[0]) >= max(len(groups[0]), least):
                    models, groups = other, parts
        dropped = agreement.visitors(self._database, groups[0]).union(*groups[1:])
        self.disagreeing = {name for name, photo in self._ids.items() if photo in dropped}
        drop_photos(models[0], dropped)
        return models if models[0].num_reg_images() >= MIN_PLACED else []

    def _unfolded(self) -> list[Models]:
        """By the safe links alone, which show what others are false; and then by all but those."""
        unsafe, fork = agreement.unsafe_links(self._database), self._fork()
        cut_links(fork._database, unsafe)
        safe = reconstruct(fork._database, self._folder, fork._snapshots)
        fork = self._fork()
        cut_links(fork._database, agreement.refuted(self._database, safe, unsafe))
        return list(filter(None, [safe, reconstruct(fork._database, self._folder, fork._snapshots)]))

    def _agreeing(self, model: pycolmap.Reconstruction) -> list[set[int]]:
        with pycolmap.Database.open(self._database) as store:
            return agreement.agreeing_groups(store, model)

    def _kept(self, models: Models) -> Models:
        """Make these the ones to carry on from."""
        discard(self._snapshots, self._scratch)
        for model in models[:1]:
            save_snapshot(model, self._snapshots)
        return models

    def _map(self) -> Models:
        """A few photos with unknown lenses can start from a pair that turns the depths inside out.

        Such a model stays small or bends its lenses. Other starts are then tried, and the one that explains most wins.
        """
        folder, ids = self._folder, list(self._ids.values())
        best = reconstruct(self._database, folder, self._snapshots)
        for start in np.random.default_rng(0).permutation(ids)[: _RETRIES.other_starts].tolist():
            if len(ids) > _RETRIES.few_photos or (best and _looks_sound(best[0], len(ids))):
                break
            discard(trial := self._scratch / "trial", self._scratch)
            other = reconstruct(self._database, folder, trial, start)
            if other and (not best or other[0].compute_num_observations() > best[0].compute_num_observations()):
                best = self._kept(other)
        return best


def _looks_sound(model: pycolmap.Reconstruction, photos: int) -> bool:
    bends = [abs(camera.params[-1]) * camera.is_perspective_pinhole() for camera in model.cameras.values()]
    shared = PHOTOS_A_SHARED_LENS * len(bends) <= model.num_reg_images()
    return 2 * model.num_reg_images() >= photos and bool(shared or np.median(bends) < _RETRIES.most_distortion)


def _merit(model: pycolmap.Reconstruction) -> float:
    """More sightings and smaller errors both count, the first for more."""
    return model.compute_num_observations() ** 2 / (model.compute_mean_reprojection_error() + 1e-3)


def _reuse_freed_memory() -> None:
    """glibc hands each photo's scale space back to the system, and fetching it again takes a quarter of SIFT's time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        for option, value in ((trim_threshold, 1 << 29), (mmap_threshold, 1 << 25), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
