"""Incremental structure from motion, saved as it goes."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import median

import numpy as np
import pycolmap
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from nerfw_ns.files import discard, move
from nerfw_ns.preparation.agreement import agreeing_groups
from nerfw_ns.preparation.features import thread_count
from nerfw_ns.preparation.progress import progress_bar

MIN_PLACED = 3
SNAPSHOT_SECONDS = 60.0
PHOTOS_A_SHARED_LENS = 4
"""With so many photos to a lens on average, the lenses are well determined."""
_FEW_ASTRAY = 0.15
"""A repeating pattern can mislead a photo placed before its true neighbours. Up to this share are placed again."""
_FEWEST_SHARED = 6
"""Points by which one photo holds another in place."""


def reconstruct(database: Path, photos: Path, snapshots: Path, start: int = -1) -> list[pycolmap.Reconstruction]:
    """The groups of photos that fit together, largest first. Carries on from the largest model in `snapshots`.

    `start` is the id of the photo to place first, or -1 for the best connected one.
    """
    manager = _resumed(snapshots)
    if manager.size():
        assign_cameras(database, {image.name: image.camera_id for image in manager.get(0).images.values()})
    last_save = time.monotonic()

    def models() -> list[pycolmap.Reconstruction]:
        found = [manager.get(index) for index in range(manager.size())]
        return sorted(found, key=lambda model: (model.num_reg_images(), model.num_points3D()), reverse=True)

    with pycolmap.Database.open(database) as store, progress_bar("Placing photos", store.num_images()) as report:

        def photo_placed() -> None:
            nonlocal last_save
            largest = models()[0]
            report(largest.num_reg_images())
            if time.monotonic() - last_save >= SNAPSHOT_SECONDS:
                save_snapshot(largest, snapshots)
                last_save = time.monotonic()

        lenses = {image.camera_id for image in store.read_all_images()}
        options = _options(photos, one_lens=PHOTOS_A_SHARED_LENS * len(lenses) <= store.num_images())
        options.init_image_id1 = start

        def grow() -> list[pycolmap.Reconstruction]:
            pipeline = pycolmap.IncrementalPipeline(options, store, manager)
            pipeline.add_callback(pycolmap.IncrementalPipelineCallback.NEXT_IMAGE_REG_CALLBACK, photo_placed)
            pipeline.run()
            return [model for model in models() if model.num_reg_images() >= MIN_PLACED]

        groups = grow()
        astray = set().union(*agreeing_groups(store, groups[0])[1:]) if groups else set()
        if astray and len(astray) <= _FEW_ASTRAY * groups[0].num_reg_images():
            drop_photos(groups[0], astray)
            discard(snapshots, snapshots.parent)
            save_snapshot(groups[0], snapshots)
            manager, options.multiple_models = _resumed(snapshots), False
            groups = grow() + groups[1:]
    if groups:
        polish(groups[0])
        if _drop_loose_photos(groups[0]):
            discard(snapshots, snapshots.parent)
        save_snapshot(groups[0], snapshots)
    return [model for model in groups if model.num_reg_images() >= MIN_PLACED]


def _resumed(snapshots: Path) -> pycolmap.ReconstructionManager:
    manager = pycolmap.ReconstructionManager()
    for size in _saved_sizes(snapshots)[-1:]:
        manager.read(snapshots / str(size))
    return manager


def _drop_loose_photos(model: pycolmap.Reconstruction) -> bool:
    """Keep the largest part that holds together, and say whether there was any other.

    A few false matches between two like façades can tie a whole wing to the rest at a wrong angle.
    """
    sights = [
        (sight.image_id, at) for at, point in enumerate(model.points3D.values()) for sight in point.track.elements
    ]
    photos = model.reg_image_ids()
    seen = csr_array((np.ones(len(sights)), np.reshape(sights, (-1, 2)).T), (max(photos) + 1, model.num_points3D() + 1))
    parts = connected_components(seen @ seen.T >= _FEWEST_SHARED, directed=False)[1][photos]
    loose = np.array(photos)[parts != np.bincount(parts).argmax()].tolist()
    drop_photos(model, loose)
    return bool(loose)


def drop_photos(model: pycolmap.Reconstruction, photos: Iterable[int]) -> None:
    for photo in photos:
        model.deregister_frame(model.image(photo).frame_id)
    model.tear_down()


def _options(photos: Path, one_lens: bool) -> pycolmap.IncrementalPipelineOptions:
    """While the model grows it need only be good enough to place the next photo. `bundle_adjust` does the rest."""
    options = pycolmap.IncrementalPipelineOptions()
    options.image_path, options.num_threads, options.random_seed = photos, thread_count(), 0
    options.min_model_size, options.extract_colors = MIN_PLACED, False
    options.ba_local_max_num_iterations, options.ba_local_function_tolerance = 6, 1e-3
    options.ba_global_max_num_iterations, options.ba_global_function_tolerance = 20, 1e-4
    options.ba_local_max_refinements = options.ba_global_max_refinements = 1
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
    if one_lens:  # A walk straight ahead has no wider pair. With unknown lenses, such a start can turn inside out.
        options.mapper.init_max_forward_motion, options.mapper.init_min_tri_angle = 1.0, 8.0
    return options


def polish(model: pycolmap.Reconstruction) -> None:
    bundle_adjust(model)
    pycolmap.ObservationManager(model).filter_all_points3D(max_reproj_error=4.0, min_tri_angle=1.5)


def bundle_adjust(model: pycolmap.Reconstruction, steps: int = 30) -> None:
    """Adjust all poses, lenses and points together. Matches that miss by more than a pixel or so count for less."""
    options, parts = pycolmap.BundleAdjustmentOptions(), pycolmap.BundleAdjustmentConfig()
    options.print_summary, solver = False, options.ceres.solver_options
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = 2 * median([0.5, *(point.error for point in model.points3D.values())]) + 0.1
    solver.max_num_iterations, solver.function_tolerance, solver.num_threads = steps, 1e-5, thread_count()
    for photo in model.reg_image_ids():
        parts.add_image(photo)
    parts.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    pycolmap.create_default_bundle_adjuster(options, parts, model).solve()
    model.update_point_3d_errors()


def assign_cameras(database: Path, cameras: Mapping[str, int | None]) -> None:
    """By photo's name, the id of its camera, or None for its own."""
    with pycolmap.Database.open(database) as store, pycolmap.DatabaseTransaction(store):
        for image in store.read_all_images():
            if image.name in cameras:
                image.camera_id = cameras[image.name] or image.image_id
                store.update_image(image)


def _saved_sizes(snapshots: Path) -> list[int]:
    """A finished snapshot is named after its number of photos."""
    return sorted(int(path.name) for path in snapshots.glob("[0-9]*"))


def save_snapshot(model: pycolmap.Reconstruction, snapshots: Path) -> None:
    older = _saved_sizes(snapshots)
    if model.num_reg_images() <= max(older, default=0):
        return
    draft = snapshots / "draft"
    draft.mkdir(parents=True, exist_ok=True)
    model.write_binary(draft)
    move(draft, snapshots / str(model.num_reg_images()))
    for size in older:
        discard(snapshots / str(size), snapshots)
