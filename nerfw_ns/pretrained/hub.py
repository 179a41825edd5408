"""Pretrained weights: downloaded once, within a time limit, and used only if they are the expected file."""

import hashlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from nerfw_ns.errors import unwinding

_FILE = "model.safetensors"
_LEAST_RATE = 1e6
"""Bytes a second. A download that is slower on average is given up."""


class Unavailable(Exception):
    """The weights cannot be had. The message is a clause with the reason and the cure."""


def offline() -> bool:
    return os.environ.get("NERFW_OFFLINE", "0") not in ("", "0")


@dataclass(frozen=True)
class HubWeights:
    """A model's weights on the Hugging Face Hub."""

    model: str
    size: int
    sha256: str

    def cached(self) -> Path:
        """The copy in the Hub's cache. It never touches the network."""
        if (path := self._copy()) is None:
            raise Unavailable(f"{self.model} has not been downloaded{' and NERFW_OFFLINE is set' * offline()}")
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        if digest.hexdigest() != self.sha256:
            raise Unavailable(f"{path} has the wrong SHA-256. Run `{self._command} --force-download`")
        return path

    def fetch(self) -> Path:
        """As `cached`, after a download if there is no copy."""
        if self._copy() is None and not offline():
            try:
                download(self.model, self.size, "huggingface_hub", "hf_hub_download", self.model, _FILE)
            except Unavailable as reason:
                raise Unavailable(f"{reason}. `{self._command}` has no time limit") from reason
        return self.cached()

    @property
    def _command(self) -> str:
        return f"hf download {self.model} {_FILE}"

    def _copy(self) -> Path | None:
        try:  # Training starts with few packages, and does without these.
            import safetensors  # noqa: F401
            from huggingface_hub import try_to_load_from_cache

            path = try_to_load_from_cache(self.model, _FILE)
        except (ImportError, OSError) as error:
            raise Unavailable(f"{self.model} cannot be read ({error})") from error
        return Path(path) if isinstance(path, str) else None


_CALL = """
import sys
sys.path = [folder for folder in sys.path if folder]  # Not the working folder, whose files may be anybody's.
import importlib, signal, socket
socket.setdefaulttimeout(10)  # torch.hub would wait for ever behind a firewall.
signal.signal(signal.SIGINT, signal.SIG_DFL)
try:
    getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(*sys.argv[3:])
except Exception as error:
    print(" ".join(str(error.__cause__ or error).split())[:150])
    sys.exit(1)
"""


def download(what: str, size: int, module: str, function: str, *arguments: str) -> None:
    """Call a library's downloader in a process of its own, which the clock or Ctrl-C can end wherever it is stuck."""
    seconds = size / _LEAST_RATE
    print(
        f"Downloading {what} ({size / 1e6:.0f} MB) once, for at most {seconds:.0f} s. NERFW_OFFLINE=1 does without it.",
        file=sys.stderr,
        flush=True,
    )
    line = [sys.executable, "-c", _CALL, module, function, *arguments]
    try:
        with unwinding():
            ended = subprocess.run(line, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, timeout=seconds)
    except subprocess.TimeoutExpired as error:
        raise Unavailable(f"{what} could not be downloaded within {seconds:.0f} s") from error
    if ended.returncode:
        raise Unavailable(f"{what} could not be downloaded ({ended.stdout.strip()})")
