"""The training loop: the host's, with a time budget, safe saving and a guard against non-finite losses."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import torch
import torch.distributed as dist
from filelock import FileLock, Timeout
from nerfstudio.engine.callbacks import TrainingCallbackLocation
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import comms, writer
from nerfstudio.utils.misc import step_check
from nerfstudio.utils.rich_utils import CONSOLE
from nerfstudio.utils.writer import EventName
from torch import Tensor

from nerfw_ns.capture.splits import write_split
from nerfw_ns.engine import checkpoints, console
from nerfw_ns.engine.budget import Budget
from nerfw_ns.engine.cuda_graphs import Losses, Replays
from nerfw_ns.engine.gpu_check import check_card, unused_card
from nerfw_ns.engine.optimizer_step import TouchedAdam, update
from nerfw_ns.engine.pipeline import NerfwPipeline
from nerfw_ns.engine.run_settings import RunSettings
from nerfw_ns.engine.schedule import FusedAdamConfig, Schedule
from nerfw_ns.engine.training_run import TrainingRun
from nerfw_ns.errors import InputError, exit_on_input_error
from nerfw_ns.files import give_up, staged_file
from nerfw_ns.host.help import idle_flags_set
from nerfw_ns.host.writers import drop_timing_table, forget_writers, log_settings, write_out_events
from nerfw_ns.migrations.weights import upgrade_optimizer
from nerfw_ns.storage import load_file

MAX_BAD_STEPS = 20
HISTORY_INTERVAL = 10
_LEAST_SCALE = 2.0**-14
"""The scaler halves its scale, from 2¹⁶, at each step whose gradients are not finite."""
_RETRY_STEPS = 100
"""Between attempts at a checkpoint that could not be written."""
_PATIENCE_SECONDS = 60
"""How long the last checkpoint waits for room, if no terminal says that somebody could make some."""


class NerfwTrainer(Trainer):
    config: RunSettings
    pipeline: NerfwPipeline
    grad_scaler: Any

    def __init__(self, config: RunSettings, local_rank: int = 0, world_size: int = 1) -> None:
        # The host starts a viewer wherever the local rank is 0, which is once on every machine.
        if not comms.is_main_process():
            config.vis = "tensorboard"
        config.pipeline.datamanager.resumed_run = config.resumed_run()
        with CONSOLE.capture():  # It says only where checkpoints go, and that a CPU has no mixed precision.
            super().__init__(config, local_rank, world_size)
        on_cuda = self.device.startswith("cuda")
        if on_cuda:
            torch.cuda.set_device(self.device)
        self.mixed_precision = self.mixed_precision and on_cuda
        # On CUDA the scaler also skips non-finite steps, without waiting for the device.
        self.grad_scaler = (torch.amp if torch.__version__ >= "2.3" else torch.cuda.amp).GradScaler(enabled=on_cuda)
        self.budget = Budget(config.max_num_iterations, config.max_minutes, world_size)
        self.bad_steps = torch.zeros((), device=self.device)
        """Non-finite losses in a row."""
        self._one = torch.ones((), device=self.device)
        self.history: list[dict[str, float]] = []
        self.stop_training = False
        self._occupancy = FileLock(self.base_dir / ".training", timeout=0, thread_local=False)
        self._own_checkpoints: list[Path] = []
        self._saved_step: int | None = None
        self._save_due: int | None = None
        self._progress: console.Progress | None = None
        self._warned: set[str] = set()
        self._replays: Replays | None = None
        self._last_read: tuple[int, float] | None = None
        """The step and the time at which the losses were last read, and so the device had done all its work."""
        self._step_seconds: float | None = None

    @exit_on_input_error()
    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        forget_writers()
        try:
            if self.device.startswith("cuda"):
                check_card(self.device)
            elif (advice := unused_card()) is not None:
                self._warn("card", advice)
            super().setup(test_mode)
            log_settings(self.config)
            self.pipeline.datamanager.train_pixel_sampler  # noqa: B018  Making it finds the last faults in the photos.
            self._run = TrainingRun(self.pipeline, self.budget)
            if self.local_rank == 0 and self.budget.progress(self._start_step) < 1:
                for part in self.pipeline.model.parts():
                    part.before_training(self._run)
        except BaseException:
            if comms.is_main_process():
                give_up(vars(self.config).pop("_claimed", ()))
            raise
        if comms.is_main_process():
            self._store_run()
            for flag in idle_flags_set(self.config, self.config._defaults):
                self._warn(flag, f"{flag} has no effect on {self.config.method_name}.")
            with self._aside("The first message"):
                console.describe(self.config, self.pipeline)
            if drop_timing_table(self.config.logging.local_writer):
                self._progress = console.Progress(self.budget)

    def _store_run(self) -> None:
        """All that a run holds beside its checkpoints."""
        scene, run, data = self.pipeline.scene, self.base_dir, self.config.pipeline.datamanager
        try:
            self._occupancy.acquire()
        except Timeout as error:
            raise InputError(
                f"{run} is still training. Stop it first, or resume it under another --timestamp."
            ) from error
        parent, data.resumed_run = data.resumed_run, None
        self.config.write()
        vars(self.config).pop("_claimed", None)
        scene.portable(self.pipeline.datamanager.get_datapath()).save(run)
        write_split(run / "split.tsv", scene.train_names, [scene.names[i] for i in scene.splits["test"]])
        with staged_file(run / "dataparser_transforms.json") as draft:
            draft.write_text(json.dumps({"transform": scene.exact_transform.tolist(), "scale": scene.scale}, indent=4))
        for look in () if parent is None else parent.glob("looks/*.pt"):
            with self._aside(f"Copying {look}"), staged_file(run / "looks" / look.name) as draft:
                draft.write_bytes(look.read_bytes())

    @contextmanager
    def _aside(self, what: str) -> Iterator[None]:
        """Work beside the training itself. If it fails, that is said once and training goes on."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self._warn(what, f"{what} failed, and training goes on: {error}")

    def _warn(self, key: str, message: str) -> None:
        if key not in self._warned:
            self._warned.add(key)
            with suppress(OSError):  # The console may be a file on the disk that is full.
                print(f"Warning: {message}", file=sys.stderr, flush=True)

    def setup_optimizers(self) -> Optimizers:
        for name, rate in self.pipeline.model.default_rates().items():
            self.config.optimizers.setdefault(name, {"optimizer": FusedAdamConfig(lr=rate), "scheduler": Schedule()})
        unscheduled = {name: {**group, "scheduler": None} for name, group in self.config.optimizers.items()}
        optimizers = Optimizers(unscheduled, self.pipeline.get_param_groups())
        for optimizer in optimizers.optimizers.values():
            if isinstance(optimizer, TouchedAdam):
                optimizer.backend = self.pipeline.model.kernels()
        return optimizers

    @exit_on_input_error()
    def train(self) -> None:
        with self._aside("The viewer"):
            self._init_viewer_state()
        done = self._start_step
        self.step = max(done - 1, 0)
        with self.budget.catching_signals(), ExitStack() as leaving:
            leaving.callback(self._occupancy.release)
            while self.budget.progress(done) < 1 and not self.stop_training and not self.budget.signal:
                while self.training_state == "paused" and not self.stop_training and self.budget.wait():
                    self._last_read = None
                self._step(done)
                done += 1
            leaving.callback(self.budget.meet)
            self._save_last()
        writer.put_time(EventName.TOTAL_TRAIN_TIME, self.budget.seconds, self.step, avg_over_steps=False)
        if self._progress is not None:
            self._progress.clear()
        if self.budget.signal:
            self._write_out()
            CONSOLE.print(f"Stopped and saved. Resume with --load-dir {self.checkpoint_dir}", soft_wrap=True)
            raise SystemExit(128 + self.budget.signal)
        if comms.is_main_process():
            with self._aside("Evaluation"):
                self._log_pictures(self.step)
            self._write_out()
            with self._aside("The last message"):
                self._after_train()

    def _after_train(self) -> None:
        self.training_state = "completed"
        console.conclude(self.config, self.step + 1, self.budget)
        if self.config.started_by_command:
            with self._aside("Scoring"), self.train_lock:
                console.score_briefly(self.pipeline)
            with self._aside("Checking the poses"), self.train_lock:
                console.name_misfits(self.pipeline, self.budget)
            console.suggest_commands(self.config, self.budget)
        for callback in self.callbacks:
            callback.run_callback_at_location(self.step, TrainingCallbackLocation.AFTER_TRAIN)
        if not self.config.viewer.quit_on_train_completion:
            self._train_complete_viewer()

    def _step(self, step: int) -> None:
        self.step, started = step, time.perf_counter()
        with self.train_lock:
            if not self.pipeline.model.training:
                self.pipeline.train()
            for callback in self.callbacks:
                callback.run_callback_at_location(step, TrainingCallbackLocation.BEFORE_TRAIN_ITERATION)
            loss, losses, metrics = self.train_iteration(step)
            for callback in self.callbacks:
                callback.run_callback_at_location(step, TrainingCallbackLocation.AFTER_TRAIN_ITERATION)
        if step % HISTORY_INTERVAL == 0:
            self._stop_if_broken(losses)
            values = dict(zip(losses | metrics, torch.stack([*(losses | metrics).values()]).tolist(), strict=True))
            self.history.append({"step": step, "seconds": self.budget.seconds, **values})
            self._time_steps(step, started)
        stepped = time.perf_counter()
        for part in self.pipeline.model.parts():
            with self._aside(f"{type(part).__name__}.after_step"), self.train_lock:
                part.after_step(self._run)
        aside = time.perf_counter() - stepped
        if comms.is_main_process():
            duration = self._step_seconds or time.perf_counter() - started
            due = step_check(step, self.config.steps_per_save) or self.budget.passed(self.config.minutes_per_save)
            if (due or step == self._save_due) and not self.bad_steps:
                self._try_to_save()
            with self._aside("Logging"):
                self._log(step, duration, loss, losses, metrics)
            with self._aside("The viewer"):
                self._update_viewer_state(step)
            with self._aside("Evaluation"), self.train_lock:
                self.eval_iteration(step)
            self._write_out()
        self.budget.tick(aside)

    def _time_steps(self, step: int, started: float) -> None:
        """Call when the losses have been read. Between those steps a GPU's work is only queued."""
        (earlier, then), now = self._last_read or (step - 1, started), time.perf_counter()
        self._last_read, self._step_seconds = (step, now), (now - then) / (step - earlier)

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]:
        self._prepare_step(step)
        if self._replays is None and self.device.startswith("cuda") and self.world_size == 1:
            self._start_replays()
        if self._replays is None:
            losses = self._differentiate()
        else:
            losses = self._replays.run(self.pipeline.model.phase(step) if self.config.cuda_graphs else None)

        bad = (losses.total - losses.total).nan_to_num(1)
        if self.world_size > 1:
            dist.all_reduce(bad, dist.ReduceOp.MAX)
        self.bad_steps = torch.addcmul(bad, bad, self.bad_steps)
        if self.grad_scaler.is_enabled() or not bad:
            settings, optimizers = self.config.optimizers, self.optimizers.optimizers
            update(((optimizers[name], settings[name]["optimizer"].max_norm) for name in optimizers), self.grad_scaler)
        return losses

    def _differentiate(self) -> Losses:
        """Draw a batch, and work out its losses and their gradients. This much of a step goes into a CUDA graph."""
        model, kind = self.pipeline.model, torch.device(self.device).type
        with model.fusing(), torch.autocast(kind, enabled=self.mixed_precision, cache_enabled=False):
            _, terms, metrics = self.pipeline.get_train_loss_dict(model.step)
        loss = torch.stack(list(terms.values())).sum()
        loss.backward(self.grad_scaler.scale(self._one))
        return Losses(loss.detach(), {name: value.detach() for name, value in terms.items()}, metrics)

    def _start_replays(self) -> None:
        trained = [value for group in self.optimizers.parameters.values() for value in group]
        self._replays = Replays(self._differentiate, self._seed, trained, lambda text: self._warn(text, text))
        self._replays.check_fusion(self.pipeline.model.kernels())

    def _seed(self) -> None:
        """A seed per step and rank gives ranks different rays, and makes a resumed run repeat an unbroken one."""
        seed = hash((self.config.machine.seed, comms.get_rank(), self.pipeline.model.step)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.startswith("cuda"):
            torch.cuda.manual_seed(seed)

    def _prepare_step(self, step: int) -> None:
        self.pipeline.model.update_to_step(step)
        self._seed()
        self.pipeline.datamanager.train_pixel_sampler.stage(step)
        progress = self.budget.progress(step)
        self.pipeline.model.progress.fill_(progress)
        for name, optimizer in self.optimizers.optimizers.items():
            group = self.config.optimizers[name]
            optimizer.param_groups[0]["lr"] = group["optimizer"].lr * group["scheduler"].factor(step, progress)
            optimizer.zero_grad()

    def _stop_if_broken(self, losses: dict[str, Tensor]) -> None:
        if self.bad_steps >= MAX_BAD_STEPS:
            terms = ", ".join(name for name, value in losses.items() if not value.isfinite()) or "on another rank"
            raise InputError(f"The loss ({terms}) was not finite for {int(self.bad_steps)} steps. {self._way_back()}")
        if self.grad_scaler.is_enabled() and self.grad_scaler.get_scale() < _LEAST_SCALE:
            named = self.pipeline.model.named_parameters()
            names = ", ".join(
                name for name, value in named if value.grad is not None and not value.grad.isfinite().all()
            )
            raise InputError(
                f"The gradients ({names or 'in most steps'}) are not finite at any scale, so no step counts. "
                f"Try `--mixed-precision False`. {self._way_back()}"
            )

    def _way_back(self) -> str:
        saved = checkpoints.list_checkpoints(self.checkpoint_dir)
        kept = f"The last good checkpoint is {saved[max(saved)]}. Resume from it" if saved else "Train again"
        return f"{kept} with lower learning rates, and run `nerfw check` on the data."

    def _log(self, step: int, duration: float, loss: Tensor, losses: dict[str, Any], metrics: dict[str, Any]) -> None:
        writer.GLOBAL_BUFFER["max_iter"] = self.budget.expected_steps(step + 1)
        writer.put_time(EventName.ITER_TRAIN_TIME, duration, step, update_eta=True)
        rays = self.world_size * self.pipeline.datamanager.get_train_rays_per_batch()
        writer.put_time(EventName.TRAIN_RAYS_PER_SEC, rays / duration, step)
        if not step_check(step, self.config.logging.steps_per_log, run_at_zero=True):
            writer.EVENT_STORAGE.clear()  # The averages are kept; writing them out at every step costs a millisecond.
            return
        if self._progress is not None and self.history:
            self._progress.show(step + 1, self.history)
        writer.put_scalar("Train Loss", loss, step)
        writer.put_dict("Train Loss Dict", losses, step)
        writer.put_dict("Train Metrics Dict", metrics, step)
        for name, optimizer in self.optimizers.optimizers.items():
            writer.put_scalar(f"learning_rate/{name}", optimizer.param_groups[0]["lr"], step)

    def eval_iteration(self, step: int) -> None:
        if step_check(step, self.config.steps_per_eval_image) or self.budget.passed(self.config.minutes_per_eval_image):
            self._log_pictures(step)
        every = self.config.steps_per_eval_all_images
        if step_check(step, every) and self._has_log() and self.pipeline.datamanager.eval_dataset:
            scores = self.pipeline.get_average_eval_image_metrics(step)
            writer.put_dict("Eval Images Metrics Dict (all images)", scores, step)

    def _has_log(self) -> bool:
        return self.config.is_tensorboard_enabled() or self.config.is_wandb_enabled() or self.config.is_comet_enabled()

    def _log_pictures(self, step: int) -> None:
        if self._has_log() and not self.bad_steps:
            scores, images = self.pipeline.get_eval_image_metrics_and_images(step)
            writer.put_dict("Eval Images Metrics", scores, step)
            for name, image in images.items():
                writer.put_image(f"Eval Images/{name}", image, step)

    def _write_out(self) -> None:
        for name, error in write_out_events():
            self._warn(name, f"{name} failed, and training goes on without it: {error}")

    def _try_to_save(self) -> InputError | None:
        """Returns why the disk did not take the checkpoint, if it did not."""
        try:
            self.save_checkpoint(self.step)
        except InputError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            self._save_due = self.step + _RETRY_STEPS
            self._warn("checkpoint", f"{error} Training goes on, and saves as soon as it can.")
            return error
        self._warned.discard("checkpoint")
        return None

    def _save_last(self) -> None:
        """Wait for room until a signal, a second one if the first ended the training, or until patience runs out."""
        started, signals = time.monotonic(), self.budget.signals_received
        while (error := self._try_to_save()) is not None:
            attended = sys.stdin is not None and sys.stdin.isatty()
            if self.budget.signals_received > signals or not (
                attended or time.monotonic() - started < _PATIENCE_SECONDS
            ):
                raise error
            self._warn("waiting", "The last checkpoint is waiting for room on the disk. Ctrl-C gives it up.")
            time.sleep(1)

    def save_checkpoint(self, step: int) -> None:
        if not comms.is_main_process() or self._saved_step == step:
            return
        for name, parameter in self.pipeline.model.named_parameters():
            if not parameter.isfinite().all():
                raise InputError(f"The model's {name} is no longer finite, so it was not saved. {self._way_back()}")
        state = {
            "step": step,
            "seconds": self.budget.seconds,
            "aside": self.budget.aside,
            "history": json.dumps(self.history),
            "pipeline": self.pipeline.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.optimizers.items()},
            "scalers": self.grad_scaler.state_dict(),
        }
        replaced = self._own_checkpoints if self.config.save_only_latest_checkpoint else []
        self._own_checkpoints = [checkpoints.write_checkpoint(state, self.checkpoint_dir, replaced)]
        self._saved_step = step

    def _load_checkpoint(self) -> None:
        path = self.config.checkpoint_to_resume()
        if path is None:
            return
        state = load_file(path)
        checkpoints.unpack_model(self.pipeline.model, state.get("pipeline", {}), path)
        version = int(state["pipeline"]["format_version"])
        for name, optimizer in self.optimizers.optimizers.items():
            # Only Adam's averages: its rates and decays are the configuration's, which a flag may have changed.
            averages = upgrade_optimizer(state["optimizers"], name, self.optimizers.parameters[name], version)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": averages})
        if path.parent == self.checkpoint_dir.resolve():
            self._own_checkpoints = [self.checkpoint_dir / path.name]
        if state["scalers"]:
            self.grad_scaler.load_state_dict(state["scalers"])
        self._start_step, self.budget.seconds = state["step"] + 1, state["seconds"]
        self.budget.aside = state.get("aside", 0.0)
        self.history = json.loads(state["history"])
        CONSOLE.print(f"Resuming after step {state['step']} from {path}", markup=False, soft_wrap=True)
        if self.budget.progress(self._start_step) >= 1:
            CONSOLE.print("That run has used this budget. Raise --max-minutes or --max-num-iterations to go on.")
