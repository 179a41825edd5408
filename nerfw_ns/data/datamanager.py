"""The datamanager: a scene, its photos when they are needed, and training batches."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
import tyro
from jaxtyping import UInt8
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.cameras.rays import RayBundle
from nerfstudio.data.datamanagers.base_datamanager import DataManager, VanillaDataManager, VanillaDataManagerConfig
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader
from nerfstudio.utils.rich_utils import CONSOLE

from nerfw_ns import host
from nerfw_ns.capture.photos import load_photo, read_header
from nerfw_ns.capture.records import Observations, Photo
from nerfw_ns.capture.splits import Split
from nerfw_ns.data.cache import PhotoCache, open_photo_cache
from nerfw_ns.data.sampler import WildPixelSampler
from nerfw_ns.data.scene_builder import Parsed, build_scene
from nerfw_ns.data.stored_scene import locate, match_scene
from nerfw_ns.dataparsers.outputs import records_of
from nerfw_ns.dataparsers.wild import NerfwDataParser
from nerfw_ns.errors import InputError, exit_on_input_error
from nerfw_ns.host.dataset import PhotoDataset, SpiralStart
from nerfw_ns.migrations.scene import load_scene
from nerfw_ns.scene import Scene
from nerfw_ns.settings import Range


@dataclass
class NerfwDataManagerConfig(VanillaDataManagerConfig):
    _target: type = field(default_factory=lambda: NerfwDataManager)
    train_num_rays_per_batch: Annotated[int, Range(1, 2**20)] = 1024
    """Rays in a training step."""
    sparse_share: Annotated[float, Range(0.0, 1.0)] = 0.125
    """Share of each batch that goes through sparse points, for depth supervision."""
    pixel_candidates: Annotated[int, Range(1, 16)] = 1
    """Pixels drawn for each ray, of which those with more contrast are likelier to be kept."""
    opened_run: tyro.conf.Suppress[Path | None] = None
    """The folder of the finished run that is being opened. Never stored."""
    opened_checkpoint: tyro.conf.Suppress[Path | None] = None
    resumed_run: tyro.conf.Suppress[Path | None] = None
    """The folder of the run that is being resumed."""


class NerfwDataManager(VanillaDataManager):
    """A finished run opens from its stored scene, and reads the data folder only if a command needs pixels.

    It is a `VanillaDataManager` because the host's commands insist on one, but shares none of its loading.
    """

    config: NerfwDataManagerConfig
    device: torch.device
    train_dataset: PhotoDataset
    eval_dataset: PhotoDataset

    @exit_on_input_error()
    def __init__(
        self,
        config: NerfwDataManagerConfig,
        device: torch.device | str = "cpu",
        test_mode: Literal["test", "val", "inference"] = "val",
        world_size: int = 1,
        local_rank: int = 0,
        **kwargs: Any,
    ) -> None:
        self.config, self.device, self.test_mode = config, torch.device(device), test_mode
        self.world_size, self.local_rank = world_size, local_rank
        self.test_split = "val" if test_mode == "val" else "test"
        config.data = config.dataparser.data = Path(config.data or config.dataparser.data)
        if config.camera_res_scale_factor != 1:
            raise InputError("camera-res-scale-factor is not used here. Give `nerfw-data --downscale-factor K`.")
        self._parse_error: InputError | None = None

        downscale = getattr(config.dataparser, "downscale_factor", None)
        size = str(downscale and float(downscale))
        source = f"{config.data} at 1/{size}"
        run = config.opened_run or config.resumed_run
        self._stored = None if run is None else load_scene(run)
        if self._stored is None:
            self.scene = build_scene(self._parsed, self._cache, source, self._downscale_factor())
        elif config.opened_run is not None and self._stored.answers(config.data, size):
            self.scene = replace(self._stored, paths=self._paths(self._stored))
        else:
            scene, self._parsed = match_scene(self._stored, self._parsed, config.data)
            self.scene = replace(scene, source=source, downscale_factor=self._downscale_factor())
        self.train_dataset = PhotoDataset(self.scene, "train", self.load_photo)
        self.eval_dataset = PhotoDataset(self.scene, self.test_split, self.load_photo)
        self.train_dataparser_outputs = self.train_dataset.outputs
        self.eval_dataloader = SpiralStart(self.eval_dataset, device=self.device)
        self.fixed_indices_eval_dataloader = FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)
        DataManager.__init__(self)

    def _paths(self, stored: Scene) -> list[str]:
        """Where the photos of a stored scene are here. The data is read only for those that it has no path of."""
        paths, data = list(stored.paths), self.get_datapath()
        if not all(paths):
            with suppress(InputError):
                places = locate(stored, self._parsed)
                paths = [str(self._parsed[at[0]][1].photos[at[1]].path) if at else "" for at in places]
        return [os.path.normpath(data / (path or name)) for path, name in zip(paths, stored.names, strict=True)]

    def _downscale_factor(self) -> float:
        asked = getattr(self.config.dataparser, "downscale_factor", None)
        return float(getattr(self.dataparser, "resolved_downscale_factor", None) or asked or 1)

    def load_photo(self, photo: int, size: tuple[int, int] | None = None) -> UInt8[np.ndarray, "height width 4"]:
        """A photo of any split, by its number in the scene. The fourth channel is 0 where it is masked.

        `size` is a width and a height other than its camera's.
        """
        if size is not None:
            return load_photo(replace(self._photo(photo), width=size[0], height=size[1]))
        if "_cache" in vars(self) and photo < len(self.scene.splits["train"]):
            return self._cache.image(photo)
        return load_photo(self._photo(photo))

    def load_original(self, photo: int) -> UInt8[np.ndarray, "height width 4"]:
        """As `load_photo`, at the size of the photo's file."""
        record = self._photo(photo)
        return self.load_photo(photo, read_header(record.path).size(record.orientation))

    def _photo(self, number: int) -> Photo:
        name, camera = self.scene.names[number], self.scene.cameras[number]
        if (place := self._places[number]) is None:
            raise InputError(f"{name} is a photo of this run but is no longer in {self.config.data}. Put it back.")
        return replace(self._parsed[place[0]][1].photos[place[1]], width=int(camera.width), height=int(camera.height))

    @cached_property
    def _places(self) -> list[tuple[str, int] | None]:
        return locate(self.scene, self._parsed)

    @cached_property
    def _parsed(self) -> Parsed:
        if self._parse_error is None:
            try:
                return self._parse()
            except InputError as error:
                self._parse_error = error
        if self.config.opened_run is None:
            raise self._parse_error
        raise InputError(
            f"This command needs the run's photos. {self._parse_error} If they have moved, set `data` under "
            f"`datamanager` in {self.config.opened_run / 'config.yml'}."
        )

    def _parse(self) -> Parsed:
        if not self.get_datapath().exists():
            raise InputError(f"{self.get_datapath()} does not exist. Give the scene's folder with --data.")
        self.dataparser = self.config.dataparser.setup()
        if self._stored is not None and isinstance(self.dataparser, NerfwDataParser):
            scene, parser = self._stored, self.dataparser.config
            train, test, val = ([scene.names[n] for n in scene.splits[part]] for part in ("train", "test", "val"))
            self.dataparser.stored_split = Split(train, test, [] if val == test else val)
            self.dataparser.stored_synthetic = scene.bounded
            if self.config.opened_run is not None:
                factor = parser.downscale_factor or scene.downscale_factor
                self.dataparser.config = replace(parser, downscale_factor=factor, triangulate=False)
        parsed: Parsed = {}
        for split in ("train", "test", "val"):
            try:
                outputs = self.dataparser.get_dataparser_outputs(split=split)
            except FileNotFoundError as error:
                if split != "val":
                    raise InputError(f"{error.filename or error} is missing. Check --data.") from error
                outputs = parsed["test"][0]
            parsed[split] = (outputs, records_of(outputs))
        _warn(parsed["train"][1].warnings)
        return parsed

    @cached_property
    def _cache(self) -> PhotoCache:
        photos = self._parsed["train"][1].photos
        if "scene" in vars(self):
            photos = [self._photo(number) for number in self.scene.splits["train"]]
        cache = open_photo_cache(photos)
        _warn(tuple(f"{message} It is left out." for message in cache.unreadable.values()))
        return cache

    @property
    def observations(self) -> Observations | None:
        """Only training has them."""
        return self._parsed["train"][1].observations if self.config.opened_run is None else None

    @cached_property
    def train_pixel_sampler(self) -> WildPixelSampler:  # type: ignore[override]
        with exit_on_input_error():
            cache = self._cache
            rays, share = self.config.train_num_rays_per_batch, self.config.sparse_share
            training, cameras = self.config.opened_run is None, self.train_dataset.cameras
            candidates = self.config.pixel_candidates if training else 1
            return WildPixelSampler(cache, cameras, self.observations, rays, share, self.device, candidates, training)

    def setup_train(self) -> None:
        """The sampler is made on first use, so that commands that need no photos work without them."""

    def setup_eval(self) -> None:
        """A new run reads every held-out photo once, so that a broken one is found now and not after training."""
        if self.config.opened_run is None:
            for photo in self.scene.splits["test"]:
                self.load_photo(photo)

    def next_train(self, step: int) -> tuple[RayBundle, dict[str, Any]]:
        if self.config.opened_run is not None:
            with exit_on_input_error():
                host.check_export_can_end(self.train_pixel_sampler.num_rays_per_batch)
        return self.train_pixel_sampler.sample()

    def next_eval_image(self, step: int) -> tuple[Cameras, dict[str, Any]]:
        self.eval_count += 1
        return self.fixed_indices_eval_dataloader.get_camera((self.eval_count - 1) % len(self.eval_dataset))


def _warn(warnings: tuple[str, ...]) -> None:
    for warning in warnings:
        CONSOLE.print(f"Warning: {warning}", style="yellow", markup=False, highlight=False, soft_wrap=True)
