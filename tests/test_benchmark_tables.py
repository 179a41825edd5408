"""The tables of docs/benchmarks.md against the stored results."""

import json
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "benchmarks.md").read_text("utf8")


@pytest.fixture
def rewritten(tmp_path, monkeypatch):
    """The page that some results give, where every block held something else."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    tables, page = runpy.run_path(str(ROOT / "benchmarks" / "tables.py")), tmp_path / "benchmarks.md"
    assert sorted(re.findall(r"<!-- (?!end )(\w+) -->", PAGE)) == sorted(tables["BLOCKS"])

    def rewrite(results):
        page.write_text(re.sub(r"(?m)^(\|.*\n)*(?=<!-- end)", "| stale |\n", PAGE), "utf8")
        tables["rewrite"](page, results)
        return page.read_text("utf8")

    return rewrite


def test_the_page_shows_the_stored_results(rewritten):
    assert rewritten(json.loads((ROOT / "benchmarks" / "results.json").read_text())) == PAGE


def test_only_what_was_measured_gets_a_row(rewritten):
    assert "|" not in rewritten({})

    run = {"psnr": 25.0, "ssim": 0.8, "holes": 0.25, "steps": 1200, "width": 40, "height": 30, "machine": "A"}
    speed = {"fused_ms": 50, "plain_ms": 60, "plain_quartiles": [1.1, 1.2, 1.4], "machine": "A"}
    results = {
        "scores-can": run | {"minutes": 3, "peak_gb": 1.5, "frame_seconds": 1.5, "traced_seconds": 4, "agreement": 50},
        "parts-clouds-south-building": run,
        "official-trevi-fountain": run | {"lpips": 0.125, "machine": "B"},
        "speed": speed | {"rays_per_second": 60_000, "stock_rays_per_second": 500},
    }
    bodies = re.findall(r"(?m)^\| --- .*\n((?:\|.*\n)+)", rewritten(results))
    assert "".join(bodies).splitlines() == [
        "| A | `parts`, `scores-can`, `speed` |",
        "| B | `official-trevi-fountain` |",
        "| `can` | 3 | 40×30 | 25.00 | 0.800 | 25.0% | 1,200 | 1.5 GB |",
        "| `trevi-fountain` | 40×30 | 1,200 | 25.00 | 0.800 |  | 0.125 |",
        "| no clouds |  | 25.00, 0.800, 25% |",
        "| a training step | 50 ms |",
        "| training, in rays a second | 60,000 |",
        "| … times nerfstudio's `phototourism` | 120 |",
        "| `can` | 1.5 s | 4.0 s | 50 dB |",
        "| as fused kernels | 50 ms | 1 |",
        "| as plain torch | 60 ms | 1.20 (1.10 to 1.40) |",
    ]
