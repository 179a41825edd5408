"""What `nerfw_ns.host` assumes of nerfstudio. A failure here means that the host has changed under a workaround."""

import inspect
import sys
from dataclasses import fields
from types import SimpleNamespace

import pytest
import viser
import yaml
from nerfstudio.configs.base_config import MachineConfig
from nerfstudio.engine.trainer import TrainerConfig
from nerfstudio.exporter import exporter_utils
from nerfstudio.scripts import render, train
from nerfstudio.utils import eval_utils, writer
from nerfstudio.viewer.render_panel import populate_render_tab
from nerfstudio.viewer.viewer import Viewer
from tiny_runs import tiny_run

from nerfw_ns import host
from nerfw_ns.host.command_line import HOST_RANGES
from nerfw_ns.host.viewer import RenderTab
from nerfw_ns.host.writers import write_out_events
from nerfw_ns.presets import nerfw_config
from nerfw_ns.settings import settings_of


@pytest.mark.parametrize(
    ("function", "name", "variables"),
    [
        (eval_utils.eval_setup, "eval_setup", {"config_path"}),
        (render.DatasetRender.main, "main", {"self"}),
        (inspect.getclosurevars(Viewer.init_scene).nonlocals["func"], "init_scene", {"train_dataset"}),
        (exporter_utils.generate_point_cloud, "generate_point_cloud", {"points", "num_points"}),
    ],
)
def test_the_calls_that_are_read_off_the_stack_keep_their_names(function, name, variables):
    code = inspect.unwrap(function).__code__
    assert code.co_name == name and variables <= {*code.co_varnames, *code.co_cellvars}


def test_opening_a_run_asks_for_its_checkpoints_while_the_path_is_known(tmp_path):
    run = tiny_run(tmp_path)
    assert host.opened_config() is None
    seen = []
    eval_utils.eval_setup(run / "config.yml", update_config_callback=lambda c: seen.append(host.opened_config()) or c)
    assert seen == [run.resolve() / "config.yml"]


def test_dataset_render_still_drops_its_camera_idx():
    assert "camera_idx" in {field.name for field in fields(render.DatasetRender)}
    assert "self.camera_idx" not in inspect.getsource(render.DatasetRender.main)


def test_the_render_tab_keeps_its_labels_and_the_variables_that_are_replaced(tmp_path):
    server = viser.ViserServer(host="127.0.0.1", verbose=False)
    try:
        populate_render_tab(server, tmp_path / "config.yml", tmp_path / "data")
        paths = []
        tab = RenderTab(server, tmp_path, lambda *given: paths.append(given[2]), print)
        assert {"datapath", "render_name_text"} <= set(tab._write.__code__.co_freevars)
        assert "datapath" in tab._read.__code__.co_freevars
        tab._generate(SimpleNamespace(client="a tab"))
        assert paths == [None] and not list(tmp_path.iterdir())
    finally:
        server.stop()


def test_the_mesh_exporters_still_default_to_xatlas():
    from nerfstudio.scripts import exporter

    assert exporter.ExportPoissonMesh.unwrap_method == exporter.ExportTSDFMesh.unwrap_method == "xatlas"


def test_ns_train_still_drops_the_flags_beside_load_config(tmp_path, monkeypatch):
    (tmp_path / "config.yml").write_text(
        yaml.dump(TrainerConfig(method_name="m", output_dir=tmp_path, max_num_iterations=1))
    )
    launched = []
    monkeypatch.setattr(train, "launch", lambda config, **_: launched.append(config))
    machine = MachineConfig(device_type="cpu")
    train.main(TrainerConfig(load_config=tmp_path / "config.yml", max_num_iterations=2, machine=machine))
    assert launched[0].max_num_iterations == 1


def test_vis_is_the_last_key_of_a_config():
    assert max(field.name for field in fields(nerfw_config(False))) == "vis"


def test_the_ranges_name_flags_that_exist():
    assert set(HOST_RANGES) <= set(settings_of(nerfw_config(False)))


def test_a_flag_is_found_in_any_spelling(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["ns-train", "--max_minutes=2", "--vis", "viewer"])
    assert host.flag_given("--max-minutes") and host.flag_given("--vis") and not host.flag_given("--max")


def test_a_writer_that_fails_is_dropped_and_the_others_get_every_event(monkeypatch):
    written = []
    broken, working = (
        SimpleNamespace(write_scalar=lambda *_: 1 / 0),
        SimpleNamespace(write_scalar=lambda *e: written.append(e)),
    )
    monkeypatch.setattr(writer, "EVENT_WRITERS", [broken, working])
    monkeypatch.setattr(writer, "EVENT_STORAGE", [])
    writer.put_scalar("loss", 0.5, 3)
    with pytest.raises(ZeroDivisionError):
        writer.write_out_storage()
    assert [type(error) for _, error in write_out_events()] == [ZeroDivisionError]
    assert written == [("loss", 0.5, 3)] and [working] == writer.EVENT_WRITERS
