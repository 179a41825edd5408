"""What surrounds a GPU's step, run on the CPU: replaying it, updating touched entries, scaling, staging and saving."""

import gc
import weakref
from collections import Counter
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from nerfstudio.utils import writer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from training import TINY, config_for

import nerfw_ns
from nerfw_ns.data import sampler as sampling
from nerfw_ns.engine.checkpoints import list_checkpoints
from nerfw_ns.engine.config import read_config
from nerfw_ns.engine.cuda_graphs import capture_on_cuda
from nerfw_ns.engine.gpu_check import check_card
from nerfw_ns.engine.optimizer_step import TouchedAdam, update
from nerfw_ns.errors import InputError
from nerfw_ns.kernels.fusion import fusing
from nerfw_ns.kernels.numba_cpu.backend import NumbaBackend
from nerfw_ns.presets import PRESETS
from nerfw_ns.settings import settings_of


class Tape(TorchDispatchMode):
    """Stands in for a CUDA graph: it runs the same operations again on the same memory, with no Python between them."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function.overloadpacket is torch.ops.aten._local_scalar_dense:
            raise RuntimeError("called a synchronizing CUDA operation")
        result = function(*arguments, **(options or {}))
        if not function.is_view:  # Aliases are kept, because autograd looks at who else holds a gradient.
            alias = partial(tree_map, lambda value: value.data if torch.is_tensor(value) else value)
            self.calls.append((function, *alias((arguments, options or {}, result))))
        return result

    def capture(self, work):
        calls = self.calls = []
        with self:
            result = work()

        def replay():
            for function, arguments, options, kept in calls:
                for old, new in zip(tree_leaves(kept), tree_leaves(function(*arguments, **options)), strict=True):
                    if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)

        return replay, result


def started(scene, folder, steps=12, backend="torch", **settings):
    config = config_for(scene, folder, steps, rays=64, backend=backend, levels=2, **TINY)
    vars(config).update(settings)
    config.save_config()
    torch.manual_seed(0)
    trainer = config.setup()
    trainer.setup()
    return trainer


def with_term(trainer, term):
    model, original = trainer.pipeline.model, trainer.pipeline.model.get_loss_dict
    model.get_loss_dict = lambda *arguments: original(*arguments) | {"mine": term(model)}


@pytest.mark.parametrize(
    ("term", "failure"),
    [
        (lambda model: model.progress * model.looks.codes.square().sum(), None),
        (lambda model: (model.step % 3) * (1 + model.looks.codes.square().sum()), "the term mine differs"),
        (lambda model: float(model.progress) * model.looks.codes.square().sum(), "synchronizing"),
    ],
    ids=["sound", "frozen", "waiting"],
)
def test_replayed_steps_train_as_plain_ones_or_are_given_up(demo_scene, tmp_path, term, failure, capsys, monkeypatch):
    plain, replayed = (started(demo_scene, tmp_path / name, steps=200) for name in ("plain", "replayed"))
    for trainer in (plain, replayed):
        trainer.pipeline.model.config.proposal_interval = 2
        with_term(trainer, term)
    monkeypatch.setattr("nerfw_ns.engine.cuda_graphs.capture_on_cuda", Tape().capture)
    replayed._start_replays()
    losses = [[trainer.train_iteration(step).total for step in range(101, 113)] for trainer in (plain, replayed)]
    torch.testing.assert_close(*map(torch.stack, losses))
    torch.testing.assert_close(*(dict(trainer.pipeline.model.named_parameters()) for trainer in (plain, replayed)))
    assert len(replayed._replays._trusted) == (0 if failure else 2)
    said = capsys.readouterr().err
    assert said.count("not replayed") == bool(failure) and (failure or "") in said


def test_wrong_fused_kernels_are_given_up(demo_scene, tmp_path, capsys):
    def wrong(kernel):
        run = NumbaBackend.compiler(kernel)
        return lambda rays, tensors, numbers: run(rays, tensors, [1.2 * numbers[0], *numbers[1:]])

    trainer = started(demo_scene, tmp_path)
    backend = NumbaBackend()
    trainer.pipeline.model.kernels = lambda: backend
    for compiler, kept in ((NumbaBackend.compiler, True), (wrong, False)):
        backend.compiler = compiler
        trainer._start_replays()
        assert (backend.compiler is not None) == kept == ("fused kernels are not used" not in capsys.readouterr().err)


def test_touched_entries_go_where_adam_takes_them_and_others_are_left_alone():
    torch.manual_seed(0)
    dense, sparse = (torch.zeros(2000, requires_grad=True) for _ in range(2))
    settings, goals = (0.003, (0.9, 0.99), 1e-15, 2e-3), torch.randn(2000)
    optimizers = (torch.optim.Adam([dense], *settings), TouchedAdam([sparse], *settings))
    for _ in range(1000):
        touched, before = torch.rand(2000) < 0.02, sparse.detach().clone()
        for values, optimizer in zip((dense, sparse), optimizers, strict=True):
            values.grad = (values.detach() - goals).tanh() * touched
            optimizer.step()
        assert torch.equal(sparse[~touched], before[~touched])
    assert (sparse - dense).norm() < 0.1 * dense.norm()


def test_all_groups_take_adams_step_together_and_skip_an_overflow_together():
    torch.manual_seed(0)
    ours, theirs = ([torch.ones(5, requires_grad=True) for _ in range(2)] for _ in range(2))
    grouped = [(torch.optim.Adam([value], 0.1, weight_decay=0.01, fused=True), None) for value in ours]
    reference, scaler = torch.optim.Adam(theirs, 0.1, weight_decay=0.01), torch.amp.GradScaler("cpu")
    for step in range(4):
        for mine, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn(5)
            mine.grad = scaler.scale(other.grad)
        if step == 1:
            ours[0].grad[0] = torch.inf
        else:
            reference.step()
        update(grouped, scaler)
    torch.testing.assert_close(ours, theirs)
    assert scaler.get_scale() == 2**15


def test_gradients_that_never_become_finite_stop_the_run(demo_scene, tmp_path):
    trainer = started(demo_scene, tmp_path, steps=100)
    trainer.grad_scaler = torch.amp.GradScaler("cpu", init_scale=2.0**-6)
    trainer.pipeline.model.field.proposal.register_hook(lambda gradient: gradient * torch.nan)
    with pytest.raises(SystemExit, match=r"gradients \(field.proposal\) are not finite"):
        trainer.train()


def test_saves_can_follow_the_clock(demo_scene, tmp_path, monkeypatch):
    trainer = started(
        demo_scene, tmp_path, 8, steps_per_save=0, minutes_per_save=0.5, save_only_latest_checkpoint=False
    )
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: 11.0 * trainer.step)})
    monkeypatch.setattr("nerfw_ns.engine.budget.time", clock)
    trainer._log_pictures = lambda step: None
    trainer.train()
    assert sorted(list_checkpoints(trainer.checkpoint_dir)) == [4, 7]


def test_photos_that_stay_on_the_host_are_staged_into_the_same_tensors(demo_scene):
    sampler = config_for(demo_scene, None, 1, rays=64).pipeline.datamanager.setup().train_pixel_sampler
    sampler.device, batches = torch.device("meta"), []
    for _ in range(2):
        sampler.stage()
        rays, batch = sampler.sample()
        batches.append(batch)
    assert rays.origins.is_meta and batch["image"].shape == (64, 3) and len(batch["distance"]) == 4
    assert all(value is batches[0][name] for name, value in batch.items())


def test_photos_without_room_take_turns_and_are_drawn_equally_often(demo_scene, monkeypatch):
    data = config_for(demo_scene, None, 1, rays=4096).pipeline.datamanager
    data.pixel_candidates, whole = 1, data.setup()._cache
    monkeypatch.setattr(sampling, "_room", lambda device: whole.pixels.nbytes // 3)
    sampler, drawn = data.setup().train_pixel_sampler, Counter()
    places, address = len(sampler._rotation._sharers), sampler.pixels.data_ptr()
    assert 0 < sampler.pixels.numel() <= whole.pixels.nbytes // 3
    for step in range(24 * places):
        sampler.stage(step)
        _, batch = sampler.sample()
        sure = len(batch["distance"])
        drawn.update(batch["indices"][sure:, 0].tolist())
        for ray in (0, sure - 1, sure, -1):
            photo, row, column = batch["indices"][ray].tolist()
            assert (255 * batch["image"][ray]).round().tolist() == whole.image(photo)[row, column, :3].tolist()
    assert sampler.pixels.data_ptr() == address
    assert len(drawn) == len(whole.photos) and max(drawn.values()) < 1.1 * min(drawn.values())


def test_on_a_cpu_no_photo_waits_long_for_its_turn(demo_scene, monkeypatch):
    data = config_for(demo_scene, None, 1, rays=64).pipeline.datamanager
    whole = data.setup()._cache
    monkeypatch.setattr(sampling, "_room", lambda device: whole.pixels.nbytes // 3)
    monkeypatch.setattr("nerfw_ns.data.resident_photos._BYTES_A_STEP", 16)
    sampler, present = data.setup().train_pixel_sampler, set()
    for step in range(1000, 1200):
        sampler.stage(step)
        present |= set(sampler._rotation.photos.tolist())
    assert len(present) == len(whole.photos)


def test_a_seed_chooses_the_same_pixels_however_floats_are_summed(demo_scene):
    class Noisy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            summed = function.overloadpacket in (torch.ops.aten.cumsum, torch.ops.aten.mean, torch.ops.aten.sum)
            return result * (1 + 1e-5) if summed and result.is_floating_point() else result

    sampler, batches = config_for(demo_scene, None, 1, rays=16384).pipeline.datamanager.setup().train_pixel_sampler, []
    for way in (nullcontext(), Noisy(), fusing(NumbaBackend.compiler)):
        torch.manual_seed(0)
        with way:
            batches.append(sampler.sample()[1])
    assert all(torch.equal(batch["indices"], batches[0]["indices"]) for batch in batches)
    sampler.candidates = 1
    contrasts = [(batch["brightest"] - batch["darkest"]).mean() for batch in (batches[0], sampler.sample()[1])]
    assert contrasts[0] > 1.3 * contrasts[1]


def test_tracing_keeps_no_autograd_node_of_a_step(demo_scene, tmp_path):
    trainer, backend = started(demo_scene, tmp_path), NumbaBackend()
    backend.compiler = lambda kernel: NumbaBackend.compiler(kernel)  # For a new compiler, everything is traced again.
    trainer.pipeline.model.kernels = lambda: backend
    trainer.train_iteration(0)  # numba's own compiling leaves cycles.
    backend.compiler, marks = lambda kernel: NumbaBackend.compiler(kernel), []

    def mark_nodes(model):
        for value in model.parameters():
            if value.requires_grad and value.numel():
                marks.append(weakref.ref(mark := torch.zeros(())))
                value.view_as(value).grad_fn.next_functions[0][0].metadata["mark"] = mark
        assert sum(mark() is not None for mark in marks) > 10, "The step's graph holds them."
        return torch.zeros(())

    with_term(trainer, mark_nodes)
    gc.collect()
    gc.disable()
    try:
        trainer.train_iteration(1)
        assert marks and not any(mark() is not None for mark in marks)
    finally:
        gc.enable()


def test_a_capture_sets_no_mode_that_other_threads_share(monkeypatch):
    monkeypatch.setattr(torch, "cuda", cuda := MagicMock())
    assert capture_on_cuda(lambda: "result")[1] == "result"
    assert cuda.graph.call_args.kwargs["capture_error_mode"] == "thread_local" and not cuda.set_sync_debug_mode.called


def test_the_logged_rate_counts_the_wait_for_the_device(demo_scene, tmp_path, monkeypatch):
    trainer, clock, rates = started(demo_scene, tmp_path, 25), SimpleNamespace(now=0.0), []
    trainer._log_pictures = lambda step: None

    def read_losses(_):  # Launches take no time here, and the device takes two seconds for each step.
        clock.now = 2.0 * (trainer.step + 1)

    trainer._stop_if_broken = read_losses
    monkeypatch.setattr(
        "nerfw_ns.engine.trainer.time", SimpleNamespace(perf_counter=lambda: clock.now, monotonic=float)
    )
    monkeypatch.setattr(writer, "put_time", lambda name, value, *_, **__: rates.append((name, value)))
    trainer.train()
    assert [value for name, value in rates if name == writer.EventName.TRAIN_RAYS_PER_SEC] == [32] * 25


@pytest.mark.parametrize("method", PRESETS)
def test_the_preset_follows_the_device_that_a_flag_chose(demo_scene, tmp_path, method):
    stored = []
    for found in (True, False):
        config = config_for(
            demo_scene, tmp_path / str(found), 0, rays=77, preset=lambda cuda, found=found: PRESETS[method](found)
        )
        config.max_num_iterations, config.max_minutes = PRESETS[method](found).max_num_iterations, 20
        config.machine.device_type = "cpu"
        config.save_config()
        stored.append(
            {flag: it.value for flag, it in settings_of(read_config(config.get_base_dir() / "config.yml")).items()}
        )
    assert {flag for flag, value in stored[0].items() if value != stored[1][flag]} == {"--output-dir"}
    assert stored[0]["--pipeline.datamanager.train-num-rays-per-batch"] == 77


def test_a_run_that_was_kept_from_the_gpu_opens_on_the_cpu(demo_scene, tmp_path, monkeypatch):
    config = config_for(demo_scene, tmp_path, 1, rays=64, **TINY)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        config.save_config()
    trainer = config.setup()
    trainer.setup()
    trainer.train()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert nerfw_ns.open_run(trainer.base_dir).pipeline.device.type == "cpu"


@pytest.mark.parametrize(("card", "cure"), [((6, 1), "12.6 or older"), ((8, 9), None), ((12, 0), "newer CUDA")])
def test_a_card_that_torch_has_no_code_for_is_refused_with_a_cure(card, cure, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_90a"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "card")
    if cure is None:
        check_card("cuda")
    else:
        with pytest.raises(InputError, match=cure):
            check_card("cuda")
