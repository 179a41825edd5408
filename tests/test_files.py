"""Nothing is overwritten or deleted that nerfw did not make."""

import ast
from pathlib import Path

import pytest
from run_copies import nerfw
from tiny_runs import contents, tiny_run

import nerfw_ns
from nerfw_ns.cli.main import main
from nerfw_ns.engine.runs import open_run
from nerfw_ns.errors import InputError
from nerfw_ns.files import discard, output_file, output_folder


def write(path, text):
    with output_file(path) as draft:
        draft.write_text(text)


def test_an_output_is_replaced_until_somebody_changes_it(tmp_path):
    path = tmp_path / "page.html"
    write(path, "first")
    write(path, "second")
    assert path.read_text() == "second"
    (tmp_path / "kept.html").write_text("second")
    path.write_text("retouched")
    for name in ("page.html", "kept.html"):
        with pytest.raises(InputError, match=f"{name} is in the way"):
            write(tmp_path / name, "third")
    assert path.read_text() == "retouched"


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(InputError, match="in the way"), output_file(tmp_path / "a") as draft:
        draft.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"


@pytest.mark.parametrize("working", [False, True])
def test_a_folder_loses_only_its_own_outdated_files(tmp_path, monkeypatch, working):
    folder = tmp_path / "frames"
    folder.mkdir()
    (folder / "7.png").write_text("a photo")
    monkeypatch.chdir(folder if working else tmp_path)
    for count, target in ((3, Path() if working else Path("frames")), (1, folder)):
        with output_folder(target, outdated="*.png") as draft:
            for number in range(count):
                (draft / f"{number}.png").write_text(f"{count}")
    assert {path.name: path.read_text() for path in folder.glob("*.png")} == {"0.png": "1", "7.png": "a photo"}


def test_discarding_stays_inside_the_claimed_folder(tmp_path):
    (tmp_path / "photo").touch()
    (tmp_path / "run").mkdir()
    with pytest.raises(ValueError, match="not inside"):
        discard(tmp_path / "run" / ".." / "photo", tmp_path / "run")
    assert (tmp_path / "photo").exists()


def test_no_command_overwrites_a_file_of_the_users(tmp_path):
    run = tiny_run(tmp_path)
    for name in ("plates/matte/train_001.png", "eval/eval_img_0001.png", "demo/demo.png", "frames/frame_00001.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("the user's")
    before = contents(tmp_path)
    for attempt in (
        lambda: nerfw("report", run, run / "config.yml"),
        lambda: nerfw("plates", run, tmp_path / "plates"),
        lambda: nerfw("render", run, tmp_path / "frames", "--frames", 2),
        lambda: main(["demo", "--output-path", str(tmp_path / "demo")]),
        lambda: open_run(run).get_average_eval_image_metrics(output_path=tmp_path / "eval"),
    ):
        with pytest.raises(SystemExit, match="is in the way"):
            attempt()
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("name", "suffix"), [("report", ".html"), ("plates", ""), ("render", ".mp4"), ("render", "")])
def test_a_name_that_is_too_long_gets_one_sentence(tmp_path, name, suffix):
    with pytest.raises(SystemExit, match="255 bytes"):
        nerfw(name, tmp_path / "config.yml", tmp_path / ("n" * 256 + suffix))


def test_only_one_module_deletes_or_renames():
    package = Path(nerfw_ns.__file__).parent
    callers = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf8")))
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", "") in ("unlink", "rmtree", "rmdir", "rename", "remove")
        and (node.args or node.func.attr != "remove")  # With no argument it removes a widget, not a file.
    }
    assert callers == {"files.py"}
