"""`nerfw compare`, on copies of a stored run whose scores are known."""

import csv
import json
import shutil

import pytest
from tiny_runs import tiny_run
from training import TINY

import nerfw_ns
from nerfw_ns.cli.compare import Compare
from nerfw_ns.cli.main import main
from nerfw_ns.errors import InputError
from nerfw_ns.evaluation.scoring import PROTOCOLS
from nerfw_ns.migrations.scene import load_scene

HALVES = PROTOCOLS["right-half"]


@pytest.fixture
def add_run(tmp_path):
    original = tiny_run(tmp_path)

    def add(name, psnr, seed=1, depth=0.03, width=40, **facts):
        run = shutil.copytree(original, tmp_path / "runs" / name)
        text = (run / "config.yml").read_text()
        assert "seed: 7\n" in text and "depth: 0.03\n" in text
        (run / "config.yml").write_text(
            text.replace("seed: 7", f"seed: {seed}").replace("depth: 0.03", f"depth: {depth}")
        )
        photos = [{"name": f"test_00{n}.png", "width": width, "height": 30} for n in range(2)]
        record = {"protocol": HALVES, "split": "test", "step": 99, "lpips_net": "alex", "photos": photos}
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
    change = {
        "size": {"width": 80},
        "protocol": {"protocol": HALVES + "!"},
        "LPIPS network": {"lpips_net": "vgg"},
    }
    runs = (add_run("a", 20, **scores), add_run("b", 20, seed=2, **scores, **change.get(condition, {})))
    if condition == "split":
        (runs[1] / "split.tsv").write_text((runs[1] / "split.tsv").read_text().replace("train_003", "train_033"))
    with pytest.raises(InputError, match=f"differ in their {condition}.*runs/a.*runs/b.*--allow-mixed"):
        Compare(runs).main()
    Compare(runs, allow_mixed=True).main()
    table, warned = capsys.readouterr()
    assert f"{condition} A" in table and f"{condition} B" in table and "±" not in table and condition in warned


@pytest.mark.parametrize("stale", [{"step": 50}, {"protocol": PROTOCOLS["whole-image"]}])
def test_a_run_whose_scores_are_of_another_step_or_protocol_is_scored_again(add_run, stale, capsys):
    run = add_run("a", 99, **stale)
    Compare((run,), format="csv").main()
    (row,) = csv.DictReader(capsys.readouterr().out.splitlines())
    assert float(row["PSNR"]) == pytest.approx(json.loads((run / "scores.json").read_text())["mean"]["psnr"], abs=1e-4)
    assert float(row["PSNR"]) < 40


@pytest.mark.parametrize("change", ["pictures", "poses"])
def test_scenes_in_folders_of_one_name_are_not_seeds(add_run, change, capsys):
    runs = (add_run("a", 16), add_run("b", 20, seed=2))
    scene = load_scene(runs[1])
    if change == "pictures":
        scene.thumbnails[1] = scene.thumbnails[2]
    else:
        scene.cameras.camera_to_worlds[1, :, 3] += 0.1
    scene.save(runs[1])
    Compare(runs, format="csv").main()
    table, warned = capsys.readouterr()
    rows = [(row["Scene"], row["PSNR"]) for row in csv.DictReader(table.splitlines())]
    assert rows == [("scene (1)", "16.0000"), ("scene (2)", "20.0000")] and f"scene (2) is that of {runs[1]}" in warned


def test_one_scene_is_known_under_another_name_and_at_another_size(tmp_path, demo_scene):
    for name, factor in (("a", 1), ("b", 2)):
        data = shutil.copytree(demo_scene, tmp_path / name)
        nerfw_ns.train(data, output_dir=tmp_path / "runs", max_num_iterations=1, downscale_factor=factor, **TINY)
    with pytest.raises(InputError, match="differ in their size"):
        Compare((tmp_path / "runs",)).main()


def test_names_stay_text_in_markdown(add_run, capsys):
    config = add_run("a", 20) / "config.yml"
    config.write_text(config.read_text().replace("- scene\n", "- '<b>*x*|[a](b)_`&lt;'\n"))
    Compare((config,)).main()
    assert r"| \<b\>\*x\*\|\[a\](b)\_\`\&lt; |" in capsys.readouterr().out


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
