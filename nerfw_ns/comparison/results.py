"""What a run scored, and the conditions under which it did."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nerfw_ns.capture.splits import read_split
from nerfw_ns.comparison.scenes import Content
from nerfw_ns.engine.checkpoints import find_checkpoint
from nerfw_ns.engine.config import read_config
from nerfw_ns.engine.runs import open_run
from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.scoring import METRICS, PROTOCOLS
from nerfw_ns.host.help import IDLE_FLAGS
from nerfw_ns.migrations.scene import load_scene
from nerfw_ns.scene import SCENE_FILE
from nerfw_ns.settings import settings_of
from nerfw_ns.storage import load_file

_SHAPING = ("--pipeline.", "--optimizers.", "--max-", "--mixed-precision", "--machine.num-", "--perturb", "--masks")
_NOT_SHAPING = (
    *IDLE_FLAGS,
    *("--pipeline.datamanager.data", "--pipeline.datamanager.opened-", "--pipeline.datamanager.resumed-"),
    *("--pipeline.datamanager.collate-fn", "--pipeline.model.eval-num-", "--pipeline.model.lpips-net", "--max-side"),
    "--pipeline.keeps-to-cpu",
)
"""Beginnings of flags. Those that say where a run lies, or how it is logged, do not set it apart from another."""


@dataclass(frozen=True)
class Result:
    run: Path
    folder: str
    """The name of the data's."""
    content: Content
    method: str
    seed: int
    settings: dict[str, str]
    """Those that shape the result, by flag."""
    steps: int
    minutes: float
    train: frozenset[str]
    sizes: dict[str, tuple[int, int]]
    """Of each test photo."""
    protocol: str
    lpips_net: str | None
    scores: dict[str, float]


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """The folders of the runs, each once. Within a folder, those that never saved a checkpoint are passed over."""
    if not paths:
        raise InputError("Give the runs to compare: their config.yml files, or a folder such as outputs.")
    runs = []
    for path in (path.expanduser() for path in paths):
        below = [path.parent] if path.is_file() else sorted(scene.parent for scene in path.rglob(SCENE_FILE))
        saved = [run for run in below if path.is_file() or any(run.glob("**/step-*.ckpt"))]
        if not saved:
            raise InputError(f"{path} holds no run. Give a run's config.yml, or a folder with runs below it.")
        for run in sorted(set(below) - set(saved)):
            print(f"Warning: Leaving out {run}, which has no checkpoint.")
        runs += [path.resolve().parent] if path.is_file() else [run.resolve() for run in saved]
    return list(dict.fromkeys(runs))


def read_result(run: Path) -> Result:
    """The run is scored first, unless its scores.json is of its last checkpoint and its protocol."""
    config = read_config(run / "config.yml")
    step, checkpoint = find_checkpoint(run / config.relative_model_dir, None)
    scene = load_scene(run)
    protocol = PROTOCOLS[config.pipeline.protocol or scene.protocol]
    if (record := _record(run, step, protocol)) is None:
        print(f"Scoring {run}")
        open_run(run).get_average_eval_image_metrics()
        if (record := _record(run, step, protocol)) is None:
            raise InputError(
                f"The scores of {run} cannot be stored there. Copy the run to a folder that you can write."
            )
    seconds = load_file(checkpoint, lazily=True)["seconds"]
    settings = {
        flag: str(setting.value)
        for flag, setting in settings_of(config).items()
        if flag.startswith(_SHAPING) and not flag.startswith(_NOT_SHAPING)
    }
    if config.max_minutes is not None:
        settings["--max-num-iterations"] = "None"
    if step + 1 < config.max_num_iterations if config.max_minutes is None else seconds < 60 * config.max_minutes:
        settings["stopped-after"] = f"{step + 1} steps"
    data = Path(config.pipeline.datamanager.data or config.pipeline.datamanager.dataparser.data)
    return Result(
        run=run,
        content=Content(scene, [value for flag, value in settings.items() if flag.startswith("--perturb")]),
        folder=(data.parent if data.suffix.lower() == ".json" or data.name == "dense" else data).name,
        method=str(config.method_name),
        seed=config.machine.seed,
        settings=settings,
        steps=step + 1,
        minutes=seconds / 60,
        train=frozenset(read_split(run / "split.tsv").train),
        **record,
    )


def _record(run: Path, step: int, protocol: str) -> dict[str, Any] | None:
    """None if scores.json is absent, damaged or out of date."""
    try:
        record = json.loads((run / "scores.json").read_text("utf8"))
        if (record["step"], record["split"]) != (step, "test") or not str(record["protocol"]).startswith(protocol):
            return None
        return {
            "sizes": {photo["name"]: (int(photo["width"]), int(photo["height"])) for photo in record["photos"]},
            "protocol": str(record["protocol"]),
            "lpips_net": record["lpips_net"] if "lpips" in record["mean"] else None,
            "scores": {metric: float(record["mean"][metric]) for metric in METRICS if metric in record["mean"]},
        }
    except (OSError, ValueError, KeyError, TypeError):
        return None
