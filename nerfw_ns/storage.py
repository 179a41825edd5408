"""Reading and writing a run's tensor files. They hold only what `torch.load(weights_only=True)` accepts."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from nerfw_ns.errors import InputError
from nerfw_ns.files import staged_file

FORMAT_VERSION = 3
"""Of config.yml, checkpoints, `scene.pt` and saved looks. `migrations/` reads the earlier ones."""


def save_file(state: dict[str, Any], path: Path, staging_parent: Path | None = None) -> None:
    # torch reports a full disk as an obscure RuntimeError, so Python does the writing.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    with staged_file(path, staging_parent) as draft:
        draft.write_bytes(buffer.getbuffer())


def load_file(path: Path, lazily: bool = False) -> dict[str, Any]:
    try:
        with path.open("rb") as file, zipfile.ZipFile(path) as archive:
            # Before 2.6, torch runs the code in its tar and TorchScript formats in spite of `weights_only`.
            other = file.read(4) != b"PK\3\4" or any("constants.pkl" in name.lower() for name in archive.namelist())
            if other or archive.testzip() is not None:  # torch writes a checksum of every tensor, but never reads one.
                raise zipfile.BadZipFile
        return torch.load(str(path), map_location="cpu", weights_only=True, mmap=lazily)
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing. Copy the run's whole folder.") from error
    except (OSError, RuntimeError, EOFError, ValueError, LookupError, pickle.PickleError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged or was not written by nerfw. Copy it again, or train again.") from error


def check_version(version: int | None, origin: Path | str) -> None:
    if version is None:
        raise InputError(f"{origin} was not written by nerfw. Give a run of nerfw, nerfw-big or nerfw-paper.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{origin} has format version {version}, newer than the {FORMAT_VERSION} that this nerfw-ns reads. "
            "Upgrade nerfw-ns."
        )
