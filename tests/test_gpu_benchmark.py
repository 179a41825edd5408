"""`benchmarks/gpu.py` in its CPU mode, with its stages in this process and without stock nerfacto."""

import importlib.util
from pathlib import Path

from training import writer


def test_a_failed_stage_costs_only_its_row(demo_scene, monkeypatch, capsys):
    spec = importlib.util.spec_from_file_location("gpu", Path(__file__).parents[1] / "benchmarks" / "gpu.py")
    gpu = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(gpu)

    def stage(name, seconds, *work):
        writer.EVENT_WRITERS.clear()
        return {"run": name, **gpu._reporting(*work)}

    monkeypatch.setattr(gpu, "stage", stage)
    monkeypatch.setattr(gpu, "time_nerfacto", lambda options: 1 / 0)
    assert gpu.main(gpu.Options(demo_scene, downscale_factor=2, smoke=True)) == 1
    lines = [line.strip("|").split("|") for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    numba, torch, stock, trained = (dict(zip(gpu.COLUMNS, map(str.strip, line), strict=True)) for line in lines[2:])
    assert 0 < float(numba["error, float32"]) < 2e-3
    assert float(torch["rays/s"].replace(",", "")) > 0
    assert stock["note"] == "FAILED: division by zero"
    assert float(trained["PSNR"]) > 8
