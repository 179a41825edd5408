"""Checkpoints: one format for every backend and device, written whole or not at all."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nerfw_ns.errors import InputError
from nerfw_ns.files import discard
from nerfw_ns.migrations.weights import upgrade_weights
from nerfw_ns.models.base import WildModel
from nerfw_ns.settings import settings_of
from nerfw_ns.storage import FORMAT_VERSION, check_version, save_file

_PREFIX = "_model."


def pack_model(model: WildModel) -> dict[str, Tensor]:
    """A checkpoint's "pipeline" entry. The host's loader passes us only that, so the header is in it too."""
    header = {
        "photos": model.scene.train_names,
        "downscale_factor": model.scene.downscale_factor,
        "frame": _frame(model),
        "sizes": {
            path.replace("-", "_"): setting.value
            for path, setting in settings_of(model.config, "").items()
            if setting.is_size
        },
    }
    return {
        "format_version": torch.tensor(FORMAT_VERSION),
        "header": torch.frombuffer(bytearray(json.dumps(header).encode()), dtype=torch.uint8),
        **model.state_dict(prefix=_PREFIX),
    }


def read_header(state: dict[str, Tensor], origin: Path | str) -> dict[str, Any]:
    check_version(int(state["format_version"]) if "format_version" in state else None, origin)
    return json.loads(state["header"].numpy().tobytes()) | {"format_version": int(state["format_version"])}


def unpack_model(model: WildModel, state: dict[str, Tensor], origin: Path | str) -> None:
    header = read_header(state, origin)
    stored, present = header["photos"], model.scene.train_names
    if stored != present:
        odd = sorted(set(stored) ^ set(present))
        raise InputError(
            f"{origin} was trained on another set of photos ({len(stored)} then, {len(present)} now; "
            f"{f'{odd[0]} is in only one' if odd else 'their order differs'}). "
            "Give the data and the split that it was trained with; the run's split.tsv lists them."
        )
    frame = header.get("frame")  # Format 1 did not note it.
    if frame is not None and not torch.tensor(frame).allclose(torch.tensor(_frame(model)), atol=1e-4):
        raise InputError(
            f"{origin} was trained in another frame. Keep it in its run's folder, whose scene.pt has that."
        )
    weights = {name.removeprefix(_PREFIX): value for name, value in state.items() if name.startswith(_PREFIX)}
    try:
        model.load_state_dict(upgrade_weights(weights, header["format_version"], model))
    except (RuntimeError, KeyError) as error:
        detail = str(error).splitlines()[-1].strip()
        raise InputError(
            f"{origin} does not fit this model. {detail} Use the method and the config.yml that it was trained with."
        ) from error


def _frame(model: WildModel) -> list[float]:
    return [model.scene.scale, *model.scene.transform.flatten().tolist()]


def list_checkpoints(folder: Path) -> dict[int, Path]:
    """By step. Other files in the folder are ignored."""
    matches = (re.fullmatch(r"step-(\d+)\.ckpt", path.name) for path in folder.glob("step-*.ckpt"))
    return {int(match[1]): folder / match[0] for match in matches if match}


def find_checkpoint(folder: Path, step: int | None) -> tuple[int, Path]:
    found = list_checkpoints(folder)
    if not found:
        raise InputError(f"{folder} holds no checkpoint. Give the nerfstudio_models folder of a run that has saved.")
    if step is not None and step not in found:
        raise InputError(f"{folder} has no checkpoint of step {step}. It has {sorted(found)}.")
    step = max(found) if step is None else step
    return step, found[step]


def write_checkpoint(state: dict[str, Any], folder: Path, replaces: Iterable[Path]) -> Path:
    """The checkpoints that this one `replaces` go once it is whole.

    The draft stays outside `folder`, because any stray file there would stop the host from loading the run.
    """
    for leftover in folder.parent.glob(".partial-*/step-*.ckpt"):
        discard(leftover.parent, folder.parent)
    path = folder / f"step-{state['step']:09d}.ckpt"
    save_file(state, path, staging_parent=folder.parent)
    for other in set(replaces) - {path}:
        discard(other, folder)
    return path
