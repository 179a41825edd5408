"""`nerfw compare`, on copies of a stored run whose scores are known."""

import csv
import json
import shutil

import pytest
from stored_runs import stored_run

from nerfw_ns.cli.compare import Compare
from nerfw_ns.cli.main import main
from nerfw_ns.errors import InputError


@pytest.fixture
def add_run(tmp_path):
    original = stored_run(tmp_path)

    def add(name, psnr, seed=1, depth=0.03, width=40, **facts):
        run = shutil.copytree(original, tmp_path / "runs" / name)
        text = (run / "config.yml").read_text()
        assert "seed: 7\n" in text and "depth: 0.03\n" in text
        (run / "config.yml").write_text(
            text.replace("seed: 7", f"seed: {seed}").replace("depth: 0.03", f"depth: {depth}")
        )
        photos = [{"name": f"test_00{n}.png", "width": width, "height": 30} for n in range(2)]
        record = {"protocol": "halves", "split": "test", "step": 99, "lpips_net": "alex", "photos": photos}
        (run / "scores.json").write_text(json.dumps(record | {"mean": {"psnr": psnr, "ssim": 0.5}} | facts))
        return run

    return add


def test_seeds_share_a_row_in_every_format(add_run, tmp_path, capsys):
    for seed, psnr in enumerate((20, 21, 25)):
        add_run(f"seed {seed}", psnr, seed)
    other = add_run("no depth", 18, depth=0.0)
    main(["compare", str(tmp_path / "runs"), str(other / "config.yml")])
    titles, _, *rows = ([cell.strip() for cell in line.split("|")] for line in capsys.readouterr().out.splitlines())
    cells = [[row[titles.index(title)] for title in ("Settings", "Runs", "Size", "PSNR")] for row in rows]
    assert cells == [["", "3", "40x30", "22.00 ± 2.65"], ["loss.depth=0.0", "1", "40x30", "18.00"]]

    for suffix in ("csv", "tex"):
        Compare((tmp_path / "runs",), output_path=tmp_path / f"table.{suffix}").main()
    first, second = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (first["PSNR"], first["PSNR std"], second["PSNR std"]) == ("22.0000", "2.6458", "")
    assert r"22.00 $\pm$ 2.65" in (tmp_path / "table.tex").read_text()


@pytest.mark.parametrize("condition", ["split", "size", "protocol", "LPIPS network"])
def test_mixed_conditions_are_refused_or_marked(add_run, condition, capsys):
    scores = {"mean": {"psnr": 20, "lpips": 0.3}}
    change = {"size": {"width": 80}, "protocol": {"protocol": "whole"}, "LPIPS network": {"lpips_net": "vgg"}}
    runs = (add_run("a", 20, **scores), add_run("b", 20, seed=2, **scores, **change.get(condition, {})))
    if condition == "split":
        (runs[1] / "split.tsv").write_text((runs[1] / "split.tsv").read_text().replace("train_003", "train_033"))
    with pytest.raises(InputError, match=f"differ in their {condition}.*runs/a.*runs/b.*--allow-mixed"):
        Compare(runs).main()
    Compare(runs, allow_mixed=True).main()
    table, warned = capsys.readouterr()
    assert f"{condition} A" in table and f"{condition} B" in table and "±" not in table and condition in warned


def test_a_run_whose_scores_are_of_another_step_is_scored_again(add_run, capsys):
    run = add_run("a", 99, step=50)
    Compare((run,), format="csv").main()
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert float(row["PSNR"]) == pytest.approx(json.loads((run / "scores.json").read_text())["mean"]["psnr"], abs=1e-4)
    assert float(row["PSNR"]) < 40


def test_a_repeated_seed_gets_a_warning(add_run, capsys):
    Compare((add_run("a", 20), add_run("b", 20))).main()
    assert "share a seed" in capsys.readouterr().err


def test_bad_arguments(add_run, tmp_path):
    (tmp_path / "mine.md").write_text("notes")
    for command, message in (
        (Compare((tmp_path / "scene",)), "holds no run"),
        (Compare(()), "Give the runs"),
        (Compare((add_run("a", 20),), output_path=tmp_path / "mine.md"), "is in the way"),
        (Compare((tmp_path,), output_path=tmp_path / "table.xlsx"), "Cannot tell the format"),
    ):
        with pytest.raises(InputError, match=message):
            command.main()
