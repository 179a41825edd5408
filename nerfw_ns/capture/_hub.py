"""Pretrained weights from the Hugging Face Hub."""

import os
from pathlib import Path


def offline() -> bool:
    return os.environ.get("NERFW_OFFLINE", "0") not in ("", "0")


def hub_weights(model: str) -> Path:
    """Downloaded once. Under NERFW_OFFLINE, only a copy in the Hub's cache will do."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, "model.safetensors", local_files_only=offline()))
