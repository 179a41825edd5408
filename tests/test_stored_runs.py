"""Runs as earlier releases stored them. Never regenerate one: add a folder for each new format version."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from nerfw_ns.engine.runs import open_run
from nerfw_ns.outputs.looks import LookBook
from nerfw_ns.storage import FORMAT_VERSION

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("method", ["nerfw", "nerfw-paper"])
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_opens_and_renders_as_it_did(version, method, tmp_path):
    run = shutil.copytree(STORED / f"format-{version}" / method, tmp_path / "run")
    pipeline = open_run(run / "config.yml")
    outputs = pipeline.render_photo(1)
    rendered = torch.cat([outputs["rgb"], outputs["rgb_full"]], 1).cpu().numpy() * 255
    assert np.abs(rendered - np.array(Image.open(run / "expected.png"))).max() < 2
    assert torch.equal(LookBook(pipeline.model, run).find("dusk"), pipeline.model.looks.of(2))
