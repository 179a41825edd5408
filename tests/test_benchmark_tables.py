"""The tables of docs/benchmarks.md against the stored results."""

import json
import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_stored_results_fill_an_emptied_page_as_it_stands(tmp_path):
    text = (ROOT / "docs" / "benchmarks.md").read_text("utf8")
    emptied = re.sub(r"(?m)^(\|.*\n|Not measured\.\n)+(?=<!-- end)", "", text)
    assert len(emptied) < len(text)
    page = tmp_path / "benchmarks.md"
    page.write_text(emptied, "utf8")
    rewrite = runpy.run_path(str(ROOT / "benchmarks" / "tables.py"))["rewrite"]
    for _ in range(2):
        rewrite(page, json.loads((ROOT / "benchmarks" / "results.json").read_text()))
        assert page.read_text("utf8") == text
