"""A whole step of the GPU preset, on the CPU: how many kernels it would launch, and that it never waits for one."""

from collections import Counter
from functools import partial
from unittest.mock import patch

import pytest
import torch
from device_watch import SIZED_BY_VALUES
from nerfstudio.cameras.cameras import CameraType
from torch.utils._python_dispatch import TorchDispatchMode
from training import TINY, config_for

from nerfw_ns.presets import nerfw_config
from nerfw_ns.rays import RayCaster

triton = pytest.importorskip("triton", "3")
aten = torch.ops.aten
ALLOCATING = (aten.empty, aten.new_empty, aten.empty_like, aten.empty_strided, aten.new_empty_strided)
TWICE = (aten.slice_backward, aten.select_backward, aten.constant_pad_nd, aten.mse_loss, aten.cumsum, aten.index_add)
"""These clear or copy their result first, or take two passes."""
LENSES = {
    "pinhole": (CameraType.PERSPECTIVE, [0.0] * 6),
    "radial and tangential": (CameraType.PERSPECTIVE, [-0.2, 0.05, 0, 0, 0.004, -0.003]),
    "too strong to undo": (CameraType.PERSPECTIVE, [-9.0, 0, 0, 0, 0, 0]),
    "fisheye": (CameraType.FISHEYE, [0.1, -0.02, 0.01, 0, 0, 0]),
    "panorama": (CameraType.EQUIRECTANGULAR, [0.0] * 6),
}


class Launches(TorchDispatchMode):
    """Triton's kernels are counted and not run, so what they would fill is cleared."""

    def __init__(self):
        super().__init__()
        self.kernels, self.waits = Counter(), []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name, result = function.overloadpacket, function(*arguments, **(options or {}))
        if name in ALLOCATING:
            return result.zero_()
        masks = name in (aten.index, aten.index_put_) and any(
            getattr(x, "dtype", 0) == torch.bool for x in arguments[1]
        )
        if masks or name in (aten._local_scalar_dense, aten.lift_fresh, *SIZED_BY_VALUES):
            self.waits.append(str(function))
        elif function.namespace == "aten" and not function.is_view and name is not aten._unsafe_view:
            self.kernels[name.__name__] += 1 + (name in TWICE)
        return result

    def count(self, work):
        def run(kernel, *arguments, **options):
            self.kernels[f"triton {kernel.__name__}"] += 1

        def read(*_):
            self.waits.append("a read of values")

        self.kernels, self.waits = Counter(), []
        half = partial(torch.autocast, dtype=torch.float16)
        reads = patch.multiple(torch.Tensor, tolist=read, numpy=read, cpu=read)
        with patch.object(triton.JITFunction, "run", run), patch("torch.autocast", half), reads, self:
            work()
        return self.kernels.total()


@pytest.fixture(scope="module")
def trainer(demo_scene, tmp_path_factory):
    from nerfw_ns.kernels.triton_gpu.backend import TritonBackend

    config = config_for(demo_scene, tmp_path_factory.mktemp("run"), 10, 64, lambda cuda: nerfw_config(True), **TINY)
    config.machine.device_type = "cpu"
    with patch("nerfw_ns.models.base.WildModel.kernels", lambda model: TritonBackend()):
        trainer = config.setup()
        trainer.setup()
        trainer.mixed_precision, trainer.grad_scaler = True, torch.amp.GradScaler("cpu")
        assert len(trainer.pipeline.model.parts()) == 6 and trainer.pipeline.model.background.has_clouds()
        yield trainer


@pytest.mark.filterwarnings("error:.*runs unfused")
@pytest.mark.parametrize("lens", LENSES)
def test_a_step_takes_under_200_launches_and_no_wait(trainer, lens):
    sampler, (kind, distortion) = trainer.pipeline.datamanager.train_pixel_sampler, LENSES[lens]
    cameras = sampler.cast.cameras
    cameras.camera_type = torch.full_like(cameras.camera_type, kind.value)
    cameras.distortion_params = torch.tensor(distortion).expand(len(cameras), -1)
    sampler.cast = RayCaster(cameras)
    watch = Launches()
    watch.count(lambda: trainer.train_iteration(0))  # The first step makes Adam's state.
    launches = watch.count(lambda: trainer.train_iteration(1))
    print(launches, dict(watch.kernels.most_common()))
    assert 100 < launches < 200 and watch.kernels["triton update_touched"]
    assert not watch.waits


def test_the_count_sees_launches_and_waits():
    watch, values = Launches(), torch.ones(3)
    assert watch.count(lambda: (values * 2).sum()[None].item()) == 2 and len(watch.waits) == 1
