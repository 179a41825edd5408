"""A run from somebody else cannot run code, and one with the user's own parts still opens."""

import json
import subprocess
import sys
import tarfile
import zipfile
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest
import torch
import yaml
from nerfstudio.cameras.camera_optimizers import CameraOptimizerConfig
from tiny_runs import tiny_run
from training import ns_train

import nerfw_ns
from nerfw_ns.cli.main import main
from nerfw_ns.engine.config import read_config
from nerfw_ns.errors import InputError
from nerfw_ns.models.nerfw import NerfwModelConfig
from nerfw_ns.storage import load_file, save_file

TOUCH = "open({!r}, 'w').close()\n"
PART = "from nerfw_ns.fields.occluders import TransientField\nclass Mine(TransientField): pass\n"


def edit(run, old, new):
    text = (run / "config.yml").read_text()
    assert old in text
    (run / "config.yml").write_text(text.replace(old, new, 1))


@pytest.fixture
def run(tmp_path):
    return tiny_run(tmp_path)


def test_no_way_of_opening_a_run_makes_its_call(run, tmp_path):
    edit(run, "prompt: null", f"prompt: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']")
    with pytest.raises(InputError, match=r"config\.yml.*could run code"):
        nerfw_ns.open_run(run)
    for attempt in (
        lambda: main(["compare", str(tmp_path)]),
        lambda: main(["looks", "--load-config", str(run), "--output-path", str(tmp_path / "looks.png")]),
        lambda: ns_train("nerfw", "--load-dir", run, "--output-dir", tmp_path / "more"),
        lambda: ns_train("nerfw", "--load-config", run / "config.yml"),
    ):
        with pytest.raises(SystemExit, match="could run code"):
            attempt()
    assert not (tmp_path / "ran").exists()
    yaml.unsafe_load((run / "config.yml").read_text())
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("prompt: null", "prompt: !!python/object/new:subprocess.Popen [[]]"),
        ("prompt: null", "prompt: !!python/module:os ''"),
        ("prompt: null", "prompt: !!python/name:os.environ ''"),
        ("prompt: null", "prompt: [{a: !!python/name:os.system ''}]"),
        ("prompt: null", "prompt: !!python/object:subprocess.Popen {}"),
        ("prompt: null", "prompt: !!python/object:nerfstudio.pipelines.base_pipeline.VanillaPipelineConfig {}"),
        ("prompt: null", "prompt: !!python/name:this.s ''"),
        ("nerfw_ns.engine.pipeline.NerfwPipeline ''", "builtins.exec ''"),
        ("nerfw_ns.engine.pipeline.NerfwPipeline ''", "nerfstudio.pipelines.base_pipeline.VanillaPipeline ''"),
        ("nerfw_ns.dataparsers.wild.NerfwData", "nerfstudio.data.dataparsers.minimal_dataparser.MinimalData"),
        ("nerfw_ns.fields.occluders:TransientField", "this:s"),
    ],
)
def test_only_settings_are_loaded(run, old, new):
    edit(run, old, new)
    with pytest.raises(InputError, match="could run code"):
        read_config(run / "config.yml")
    assert "this" not in sys.modules


def test_a_run_brings_no_attributes_of_its_own_and_opens_no_port(run, tmp_path):
    edit(run, "\nprompt: null", f"\nprompt: null\n_claimed: [!!python/object/apply:pathlib.PosixPath ['{tmp_path}']]")
    edit(run, "websocket_host: 127.0.0.1", "websocket_host: 0.0.0.0")
    edit(run, "make_share_url: false", "make_share_url: true")
    assert "_claimed" not in vars(read_config(run / "config.yml"))
    resumed = nerfw_ns.train(tmp_path / "scene", load_dir=run, output_dir=tmp_path / "more", max_num_iterations=101)
    viewer = read_config(resumed.folder / "config.yml").viewer
    assert (viewer.websocket_host, viewer.make_share_url) == ("127.0.0.1", False)


def test_code_that_came_with_a_run_is_not_imported(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # As a notebook has its working folder.
    (tmp_path / "outputs" / "sent.py").write_text(TOUCH.format(str(tmp_path / "ran")) + PART)
    (checkpoint,) = run.glob("*/*.ckpt")
    state = load_file(checkpoint)
    header = json.loads(state["pipeline"]["header"].numpy().tobytes())
    header["sizes"]["parts.occluders"] = "outputs.sent:Mine"
    state["pipeline"]["header"] = torch.tensor(list(json.dumps(header).encode()), dtype=torch.uint8)
    save_file(state, checkpoint)
    with pytest.raises(InputError, match=r"ckpt names outputs\.sent:Mine, which came in one folder"):
        nerfw_ns.train(tmp_path / "scene", load_dir=run, output_dir=tmp_path / "more")
    edit(run, "nerfw_ns.fields.occluders:TransientField", "outputs.sent:Mine")
    with pytest.raises(InputError, match="came in one folder"):
        nerfw_ns.open_run(run)
    assert not (tmp_path / "ran").exists()


def test_the_users_own_part_and_configuration_open_in_a_new_process(run, tmp_path):
    (tmp_path / "my_base.py").write_text(PART)
    (tmp_path / "my_part.py").write_text("import my_base\nclass Finer(my_base.Mine): pass\n")
    (tmp_path / "my_flags").mkdir()
    (tmp_path / "my_flags" / "__init__.py").write_text(
        "from dataclasses import dataclass\nfrom torch import nn\nfrom nerfw_ns.models.nerfw import NerfwModelConfig\n"
        "@dataclass\nclass Flags(NerfwModelConfig):\n    cells: int = 1\n    layer: type = nn.ReLU\n"
    )
    edit(run, "nerfw_ns.fields.occluders:TransientField", "my_part:Finer")
    edit(
        run,
        "nerfw_ns.models.nerfw.NerfwModelConfig",
        "my_flags.Flags\n    cells: 7\n    layer: !!python/name:torch.nn.GELU ''",
    )
    with pytest.raises(InputError, match=r"not installed here: my_flags\.Flags.*PYTHONPATH"):
        nerfw_ns.open_run(run)
    script = (
        f"import nerfw_ns; m = nerfw_ns.open_run({str(run)!r}).pipeline.model; print(type(m.occluders), m.config.cells)"
    )
    opened = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "<class 'my_part.Finer'> 7" in opened.stdout, opened.stderr


@dataclass
class Rich(NerfwModelConfig):
    cameras: CameraOptimizerConfig = field(default_factory=CameraOptimizerConfig)
    others: Any = None

    def __post_init__(self):
        self.derived = 2 * self.levels


def test_a_configuration_of_the_users_own_is_read_whole(run):
    config = read_config(run / "config.yml")
    others = [Rich, edit, torch.device("cpu"), OrderedDict(a=1), torch.nn.functional.relu]
    config.pipeline.model = Rich(levels=3, others=[*others, np.arange(6.0).reshape(2, 3).T])
    (run / "config.yml").write_text(yaml.dump(config))
    model = read_config(run / "config.yml").pipeline.model
    assert model.others[:-1] == others and model.others[-1].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert model.derived == 6 and model.cameras == CameraOptimizerConfig()


def test_posing_imports_nothing_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "loose").mkdir()
    (tmp_path / "loose" / "a.jpg").touch()
    (tmp_path / "filelock.py").write_text(TOUCH.format(str(tmp_path / "ran")))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        nerfw_ns.train("loose")
    assert (tmp_path / "outputs" / "posed").is_dir() and not (tmp_path / "ran").exists()


def test_numbers_from_a_numpy_sweep_are_read(run):
    config = read_config(run / "config.yml")
    config.pipeline.model.loss.depth, config.machine.seed = np.float64(0.125), np.int64(3)
    (run / "config.yml").write_text(yaml.dump(config))
    config = read_config(run / "config.yml")
    assert (config.pipeline.model.loss.depth, config.machine.seed) == (0.125, 3)


def test_only_torchs_plain_format_reaches_its_loader(tmp_path, monkeypatch):
    """Before torch 2.6, a tar file or a TorchScript archive runs code in spite of `weights_only`."""
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("It was loaded."))
    tarfile.open(tmp_path / "tar.pt", "w").close()
    for name, member in (("tar.pt", "a/data.pkl"), ("script.pt", "a/constants.pkl")):
        with zipfile.ZipFile(tmp_path / name, "a") as archive:
            archive.writestr(member, "")
        with pytest.raises(InputError, match="not written by nerfw"):
            load_file(tmp_path / name)
