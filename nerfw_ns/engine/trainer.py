"""The training loop: the host's, with a time budget, safe saving and a guard against non-finite losses."""

from __future__ import annotations

import json
import time
from typing import TYPE_CHECKING, Any, Literal

import torch
import torch.distributed as dist
from nerfstudio.engine.callbacks import TrainingCallbackLocation
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import comms, writer
from nerfstudio.utils.misc import step_check
from nerfstudio.utils.rich_utils import CONSOLE
from nerfstudio.utils.writer import EventName
from torch import Tensor

from nerfw_ns.dataparsers.splits import write_split
from nerfw_ns.engine import checkpoints
from nerfw_ns.engine.budget import Budget
from nerfw_ns.engine.pipeline import NerfwPipeline
from nerfw_ns.errors import InputError, exit_on_input_error
from nerfw_ns.storage import load_file

if TYPE_CHECKING:
    from nerfw_ns.engine.config import NerfwTrainerConfig

MAX_BAD_STEPS = 20
HISTORY_INTERVAL = 10


class NerfwTrainer(Trainer):
    config: NerfwTrainerConfig
    pipeline: NerfwPipeline
    grad_scaler: Any

    def __init__(self, config: NerfwTrainerConfig, local_rank: int = 0, world_size: int = 1) -> None:
        # The host starts a viewer wherever the local rank is 0, which is once on every machine.
        if not comms.is_main_process():
            config.vis = "tensorboard"
        super().__init__(config, local_rank, world_size)
        on_cuda = self.device.startswith("cuda")
        if on_cuda:
            torch.cuda.set_device(self.device)
        self.mixed_precision = self.mixed_precision and on_cuda
        # On CUDA the scaler also skips non-finite steps, without waiting for the device.
        self.grad_scaler = torch.amp.GradScaler(enabled=on_cuda)
        self.budget = Budget(config.max_num_iterations, config.max_minutes, world_size)
        self.bad_steps = torch.zeros((), device=self.device)
        """Non-finite losses in a row."""
        self.history: list[dict[str, float]] = []
        self.stop_training = False

    @exit_on_input_error()
    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        super().setup(test_mode)
        scene = self.pipeline.scene
        if comms.is_main_process():
            scene.save(self.base_dir)
            write_split(self.base_dir / "split.tsv", scene.train_names, [scene.names[i] for i in scene.splits["test"]])
            outputs = self.pipeline.datamanager.train_dataparser_outputs
            outputs.save_dataparser_transform(self.base_dir / "dataparser_transforms.json")

    def setup_optimizers(self) -> Optimizers:
        unscheduled = {name: {**group, "scheduler": None} for name, group in self.config.optimizers.items()}
        return Optimizers(unscheduled, self.pipeline.get_param_groups())

    @exit_on_input_error()
    def train(self) -> None:
        self._init_viewer_state()
        done = self._start_step
        self.step = max(done - 1, 0)
        with self.budget.catching_signals():
            while self.budget.progress(done) < 1 and not self.stop_training and not self.budget.signal:
                while self.training_state == "paused" and not self.stop_training and self.budget.wait():
                    pass
                self._step(done)
                done += 1
            self.save_checkpoint(self.step)
        writer.put_time(EventName.TOTAL_TRAIN_TIME, self.budget.seconds, self.step, avg_over_steps=False)
        if self.budget.signal:
            writer.write_out_storage()
            CONSOLE.print(f"Stopped and saved. Resume with --load-dir {self.checkpoint_dir}", soft_wrap=True)
            raise SystemExit(128 + self.budget.signal)
        if comms.is_main_process():
            self._log_pictures(self.step)
            self._after_train()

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
            values = {name: value.item() for name, value in (losses | metrics).items()}
            self.history.append({"step": step, "seconds": self.budget.seconds, **values})
        if comms.is_main_process():
            self._log(step, time.perf_counter() - started, loss, losses, metrics)
            self._update_viewer_state(step)
            with self.train_lock:
                self.eval_iteration(step)
            if step_check(step, self.config.steps_per_save) and not self.bad_steps:
                self.save_checkpoint(step)
            writer.write_out_storage()
        self.budget.tick()

    def train_iteration(self, step: int) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor]]:
        self._prepare_step(step)
        with torch.autocast(torch.device(self.device).type, enabled=self.mixed_precision):
            _, losses, metrics = self.pipeline.get_train_loss_dict(step)
        loss = torch.stack(list(losses.values())).sum()
        self.grad_scaler.scale(loss).backward()

        bad = 1 - loss.detach().isfinite().float()
        if self.world_size > 1:
            dist.all_reduce(bad, dist.ReduceOp.MAX)
        self.bad_steps = (self.bad_steps + 1) * bad
        if self.grad_scaler.is_enabled() or not bad:
            for name, optimizer in self.optimizers.optimizers.items():
                parameters = self.optimizers.parameters[name]
                if any(parameter.grad is not None for parameter in parameters):
                    if (max_norm := self.config.optimizers[name]["optimizer"].max_norm) is not None:
                        self.grad_scaler.unscale_(optimizer)
                        torch.nn.utils.clip_grad_norm_(parameters, max_norm)
                    self.grad_scaler.step(optimizer)
            self.grad_scaler.update()
        return loss.detach(), {name: value.detach() for name, value in losses.items()}, metrics

    def _prepare_step(self, step: int) -> None:
        # A seed per step and rank gives ranks different rays, and makes a resumed run repeat an unbroken one.
        seed = hash((self.config.machine.seed, comms.get_rank(), step)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.startswith("cuda"):
            torch.cuda.manual_seed(seed)
        progress = self.budget.progress(step)
        self.pipeline.model.update_to_step(step)
        self.pipeline.model.progress.fill_(progress)
        for name, optimizer in self.optimizers.optimizers.items():
            group = self.config.optimizers[name]
            optimizer.param_groups[0]["lr"] = group["optimizer"].lr * group["scheduler"].factor(step, progress)
            optimizer.zero_grad()

    def _stop_if_broken(self, losses: dict[str, Tensor]) -> None:
        if self.bad_steps >= MAX_BAD_STEPS:
            terms = ", ".join(name for name, value in losses.items() if not value.isfinite()) or "on another rank"
            raise InputError(f"The loss ({terms}) was not finite for {int(self.bad_steps)} steps. {self._way_back()}")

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
        writer.put_scalar("Train Loss", loss, step)
        writer.put_dict("Train Loss Dict", losses, step)
        writer.put_dict("Train Metrics Dict", metrics, step)
        for name, optimizer in self.optimizers.optimizers.items():
            writer.put_scalar(f"learning_rate/{name}", optimizer.param_groups[0]["lr"], step)

    def eval_iteration(self, step: int) -> None:
        if step_check(step, self.config.steps_per_eval_image):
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

    def save_checkpoint(self, step: int) -> None:
        if not comms.is_main_process() or getattr(self, "_saved_step", None) == step:
            return
        for name, parameter in self.pipeline.model.named_parameters():
            if not parameter.isfinite().all():
                raise InputError(f"The model's {name} is no longer finite, so it was not saved. {self._way_back()}")
        state = {
            "step": step,
            "seconds": self.budget.seconds,
            "history": json.dumps(self.history),
            "pipeline": self.pipeline.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.optimizers.items()},
            "scalers": self.grad_scaler.state_dict(),
        }
        checkpoints.write_checkpoint(state, self.checkpoint_dir, self.config.save_only_latest_checkpoint)
        self._saved_step = step

    def _load_checkpoint(self) -> None:
        path = self.config.checkpoint_to_resume()
        if path is None:
            return
        state = load_file(path)
        checkpoints.unpack_model(self.pipeline.model, state.get("pipeline", {}), path)
        self.optimizers.load_optimizers(state["optimizers"])
        if state["scalers"]:
            self.grad_scaler.load_state_dict(state["scalers"])
        self._start_step, self.budget.seconds = state["step"] + 1, state["seconds"]
        self.history = json.loads(state["history"])
        CONSOLE.print(f"Resuming after step {state['step']} from {path}", markup=False, soft_wrap=True)
        if self.budget.progress(self._start_step) >= 1:
            CONSOLE.print("That run has used this budget. Raise --max-minutes or --max-num-iterations to go on.")
