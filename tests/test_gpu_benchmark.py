"""`nerfw gpu` without a GPU, and `benchmarks/gpu.py` in its CPU mode, with the stages in this process."""

import importlib.util
from pathlib import Path

import pytest
import torch

from nerfw_ns.cli import gpu_stages as stages
from nerfw_ns.cli.main import main


def test_a_failed_stage_costs_only_its_row(demo_scene, monkeypatch, capsys):
    spec = importlib.util.spec_from_file_location("gpu", Path(__file__).parents[1] / "benchmarks" / "gpu.py")
    gpu = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(gpu)
    monkeypatch.setattr(stages, "stage", lambda name, seconds, *work: {"run": name, **stages._reporting(*work)})
    monkeypatch.setattr(gpu, "time_nerfacto", lambda options: 1 / 0)
    assert gpu.main(gpu.Options(demo_scene, downscale_factor=2, smoke=True)) == 1
    lines = [line.strip("|").split("|") for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    numba, plain, stock, trained = (dict(zip(stages.COLUMNS, map(str.strip, line), strict=True)) for line in lines[2:])
    assert 0 < float(numba["error, float32"]) < 2e-3 and not numba["note"]
    assert float(plain["rays/s"].replace(",", "")) > 0
    assert stock["note"] == "FAILED: division by zero"
    assert float(trained["PSNR"]) > 8


@pytest.mark.parametrize(("cuda", "cure"), [(None, "Install a CUDA build"), ("13.0", "Update the driver")])
def test_the_owner_of_a_card_that_torch_cannot_see_gets_versions_and_a_cure(cuda, cure, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr("shutil.which", lambda name: name)
    with pytest.raises(SystemExit, match="1"):
        main(["gpu"])
    block = capsys.readouterr().out
    assert block.startswith("```") and torch.__version__ in block and cure in block
