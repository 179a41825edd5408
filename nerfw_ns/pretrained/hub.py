"""Pretrained weights: downloaded once by the Hugging Face client, and used only if they are the expected file."""

import hashlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

_FILE = "model.safetensors"


class Unavailable(Exception):
    """The weights cannot be had. The message is a clause with the reason and the cure."""


def offline() -> bool:
    return os.environ.get("NERFW_OFFLINE", "0") not in ("", "0")


def announce_download(what: str, megabytes: int) -> None:
    print(f"Downloading {what} ({megabytes} MB) once. NERFW_OFFLINE=1 does without it.", file=sys.stderr, flush=True)


def failed_download(what: str, error: Exception) -> str:
    """A clause on one line, however many the library's message has."""
    reason = " ".join(str(error.__cause__ or error).split())[:150]
    return f"{what} could not be downloaded ({reason})"


@dataclass(frozen=True)
class HubWeights:
    """A model's weights on the Hugging Face Hub."""

    model: str
    megabytes: int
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
            from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

            announce_download(self.model, self.megabytes)
            try:
                # This gives up after ten seconds. Behind a firewall, the download would retry for minutes.
                get_hf_file_metadata(hf_hub_url(self.model, _FILE))
                hf_hub_download(self.model, _FILE)
            except Exception as error:  # Each release of the client raises those of another HTTP library.
                raise Unavailable(f"{failed_download(self.model, error)}. `{self._command}` tries again") from error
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
