"""Incremental structure from motion, saved as it goes."""

import shutil
import time
from pathlib import Path

import pycolmap

from nerfw_ns.preparation.features import thread_count
from nerfw_ns.preparation.progress import progress_bar

MIN_PLACED = 3
SNAPSHOT_SECONDS = 60.0


def reconstruct(database: Path, photos: Path, snapshots: Path) -> list[pycolmap.Reconstruction]:
    """The groups of photos that fit together, largest first. Carries on from the largest model in `snapshots`."""
    options = pycolmap.IncrementalPipelineOptions()
    options.image_path, options.num_threads, options.random_seed = photos, thread_count(), 0
    options.min_model_size = MIN_PLACED
    # Adjusting the whole model after each 25% of growth, not each 10%, is where a large collection saves its time.
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.25
    options.ba_global_max_refinements = 3

    manager = pycolmap.ReconstructionManager()
    saved = _saved_sizes(snapshots)
    if saved:
        manager.read(snapshots / str(saved[-1]))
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
                _save(largest, snapshots)
                last_save = time.monotonic()

        pipeline = pycolmap.IncrementalPipeline(options, store, manager)
        pipeline.add_callback(pycolmap.IncrementalPipelineCallback.NEXT_IMAGE_REG_CALLBACK, photo_placed)
        pipeline.run()
    return models()


def _saved_sizes(snapshots: Path) -> list[int]:
    """A finished snapshot is named after its number of photos."""
    return sorted(int(path.name) for path in snapshots.glob("[0-9]*"))


def _save(model: pycolmap.Reconstruction, snapshots: Path) -> None:
    older = _saved_sizes(snapshots)
    if model.num_reg_images() <= max(older, default=0):
        return
    draft = snapshots / "draft"
    draft.mkdir(parents=True, exist_ok=True)
    model.write_binary(draft)
    draft.rename(snapshots / str(model.num_reg_images()))
    for size in older:
        shutil.rmtree(snapshots / str(size))
