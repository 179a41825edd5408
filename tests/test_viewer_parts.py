"""The view cache and the panel's logic, without a browser."""

import json
import sys
from dataclasses import replace
from threading import Lock, current_thread
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pytest
import torch
import tyro
import viser
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.viewer.render_panel import CameraPath
from nerfstudio.viewer.viewer import Viewer
from run_copies import DUSK, camera_path

from nerfw_ns.cli.export import Export
from nerfw_ns.engine.runs import open_run
from nerfw_ns.errors import InputError
from nerfw_ns.host.viewer import crop_flags, show_crop
from nerfw_ns.models.exports import on_surfaces
from nerfw_ns.rendering.looks import LookBook, LookMix
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.views import ViewRenderer, rays_of, shrunk_into
from nerfw_ns.viewer.controls import Controls
from nerfw_ns.viewer.exporting import export_command
from nerfw_ns.viewer.frames import Choice, Frames


@pytest.fixture
def pipeline(demo_run):
    pipeline = open_run(demo_run)
    pipeline.model.config.eval_num_rays_per_chunk = 100
    pipeline.model.march_rays = Mock(wraps=pipeline.model.march_rays)
    return pipeline


@pytest.fixture
def cameras(pipeline):
    """Of three chunks each."""
    return Orbit(pipeline.scene).cameras(6, 20, 12)


def test_new_look_reshades_until_the_camera_or_the_weights_change(pipeline, cameras):
    model, renderer = pipeline.model, ViewRenderer(pipeline.model)
    renderer.render(cameras[:1], model.looks.of(0))
    cached = renderer.render(cameras[:1], model.looks.of(2), normals=True)
    assert model.march_rays.call_count == 3
    renderer.render(cameras[1:2], model.looks.of(2))
    model.step += 1
    renderer.render(cameras[:1], model.looks.of(2))
    assert model.march_rays.call_count == 9
    fresh = model.render(rays_of(model, cameras[:1]), model.looks.of(2), normals=True)
    assert all(cached[name].allclose(value, atol=1e-5) for name, value in fresh.items())


def test_cache_is_bounded_and_survives_an_interruption(pipeline, cameras):
    model, look, whole = pipeline.model, pipeline.model.looks.default(), ViewRenderer(pipeline.model)
    with pytest.raises(InterruptedError):
        whole.render(cameras[:1], look, before_marching=Mock(side_effect=[None, InterruptedError]))
    expected = whole.render(cameras[:1], look)["rgb"]
    assert model.march_rays.call_count == 3

    small = ViewRenderer(model, max_bytes=whole.cached_bytes * 3 // 4)
    for at in (2, 1, 0):
        small.render(cameras[at : at + 1], look)
        assert 0 < small.cached_bytes <= small.max_bytes
    model.march_rays.reset_mock()
    assert small.render(cameras[:1], look)["rgb"].equal(expected) and model.march_rays.call_count == 1


def test_directions_and_layers(pipeline, cameras, tmp_path):
    frames, looks = Frames(LookBook(pipeline.model, tmp_path)), pipeline.model.looks
    assert frames.look(Choice(3, shifts=(0, -2))).allclose(looks.of(3) - 2 * looks.principal_axes()[1][1])
    free = frames.render(cameras[:1], Choice(0))
    layers = [frames.render(cameras[:1], Choice(0, layer=layer)) for layer in ("static", "transient", "full", "beta")]
    assert all({k: v.shape for k, v in layer.items()} == {k: v.shape for k, v in free.items()} for layer in layers)
    assert len({float(frame["rgb"].sum()) for frame in (free, *layers)}) == 5


def test_panel_takes_over_only_in_a_viewer(pipeline, cameras, tmp_path):
    model, camera = pipeline.model, cameras[:1]
    camera.metadata = {"cam_idx": 0}
    default, day, dusk = (
        model.render(rays_of(model, camera), look)["rgb"]
        for look in (model.looks.default(), model.looks.of(0), model.looks.of(2))
    )
    assert pipeline.appearance_panel and model.get_outputs_for_camera(camera)["rgb"].equal(day)

    viewer = Viewer(ViewerConfig(websocket_host="127.0.0.1"), tmp_path / "log", tmp_path, pipeline, train_lock=Lock())
    try:
        (panel,) = viewer.viewer_controls
        assert model.get_outputs_for_camera(camera)["rgb"].equal(default)
        for clicked, expected in ((0, day), (2, dusk)):
            viewer.current_camera_idx = clicked
            assert model.get_outputs_for_camera(camera)["rgb"].equal(expected)
        assert panel.controls.first.value == DUSK

        viewer.init_scene(pipeline.datamanager.train_dataset, "completed")
        model.get_outputs_for_camera(camera)
        assert not any(handle.visible for handle in viewer.camera_handles.values())
        viewer.toggle_cameravis_button()
        for view, hidden in ((pipeline.scene.camera(5), True), (pipeline.scene.camera(6), False)):
            model.get_outputs_for_camera(shrunk_into(view, 8, 8))
            assert viewer.camera_handles[5].visible != hidden
        panel.controls.layer.value = "photo: static"
        model.get_outputs_for_camera(camera)
        assert not any(handle.visible for handle in viewer.camera_handles.values())
        panel.controls.layer.value = "free view"

        # The host's tracer, which raises at any line, sees nothing of the kernels.
        traced, earlier = set(), sys.gettrace()
        sys.settrace(lambda frame, *_: traced.add(frame.f_code.co_name))
        try:
            model.get_outputs_for_camera(cameras[1:2])
        finally:
            sys.settrace(earlier)
        assert "_frame" in traced and not traced & {"march", "shade", "launch"}

        panel.controls.first.value = "a look that is gone"
        assert model.get_outputs_for_camera(camera)["rgb"].equal(default)
    finally:
        viewer.viser_server.stop()


def test_a_loaded_path_is_saved_again_with_all_that_it_had(pipeline, demo_run, tmp_path, monkeypatch):
    path = camera_path(demo_run, width=320, height=200)
    keyframes = [{"matrix": frame["camera_to_world"], "fov": 41.0, "aspect": 1.6} for frame in path["camera_path"]]
    crop = {"crop_center": [0.25, 0, 0], "crop_scale": [1, 2, 0.5], "crop_rot": [0, 0, 0.5]}
    settings = {
        **{"render_width": 320, "render_height": 200, "fps": 12.5, "default_fov": 41.0, "camera_type": "fisheye"},
        **{"is_cycle": True, "smoothness_value": 0.25, "default_transition_sec": 0.5},
        "nerfw_look": {"first": DUSK, "second": "day", "blend": 0.3, "shifts": [0.0, 1.5, 0.0, 0.0]},
    }
    colour = {"crop_bg_color": {"r": 1, "g": 2, "b": 3}}
    file = tmp_path / "evening.json"
    file.write_text(json.dumps(path | settings | {"keyframes": keyframes, "crop": crop | colour}), "utf-8-sig")
    (tmp_path / "no-lens.json").write_text(json.dumps(path | {"keyframes": keyframes[:2], "camera_type": None}))
    (tmp_path / "damaged.json").write_text(json.dumps(path | {"fps": 60, "keyframes": [{"fov": 3}]}))

    viewer = Viewer(ViewerConfig(websocket_host="127.0.0.1"), tmp_path / "log", tmp_path, pipeline, train_lock=Lock())
    try:
        (panel,) = viewer.viewer_controls
        panel._load_path(tmp_path / "no-lens.json")
        assert panel._render_tab._widgets["Camera type"].value == "Perspective"
        threads = []  # Only in the loading thread can a redraw not put old keyframes among the new.
        monkeypatch.setattr(CameraPath, "update_aspect", lambda *_: threads.append(current_thread()))
        panel._load_path(file)
        assert set(threads) == {current_thread()}
        with pytest.raises(InputError, match=r"damaged\.json"):
            panel._load_path(tmp_path / "damaged.json")
        panel._render_tab._generate(SimpleNamespace(client=MagicMock()))
    finally:
        viewer.viser_server.stop()
    again = json.loads((tmp_path / "camera_paths" / "evening.json").read_text())
    assert {key: again[key] for key in settings} == settings and again["seconds"] == 1.5
    assert all(again["crop"][key] == pytest.approx(value, abs=1e-6) for key, value in (crop | colour).items())
    for before, after in zip(keyframes, again["keyframes"], strict=True):
        assert after["matrix"] == pytest.approx(before["matrix"], abs=1e-5) and after["fov"] == 41


def test_the_export_command_has_the_blend_and_the_crop_on_the_screen(pipeline, tmp_path):
    viewer = Viewer(ViewerConfig(websocket_host="127.0.0.1"), tmp_path / "log", tmp_path, pipeline, train_lock=Lock())
    try:
        book, mix = LookBook(pipeline.model, tmp_path), LookMix(DUSK, "day", 0.3, (0.0, 1.0))
        assert crop_flags(viewer.control_panel) == []
        show_crop(
            viewer.control_panel, {"crop_center": [-1e-5, -0.5, 0], "crop_scale": [1, 2, 3], "crop_rot": [0, 0, 1]}
        )
        command = export_command(book, mix, ".html", crop_flags(viewer.control_panel))
        given = tyro.cli(Export, args=[*map(str, command[2:])])
        crop, shown = (
            OrientedBox.from_params(given.obb_center, given.obb_rotation, given.obb_scale),
            viewer.control_panel.crop_obb,
        )
    finally:
        viewer.viser_server.stop()
    assert book.find(given.looks[0]).equal(book.mix(mix)) and given.looks[1:] == tuple(book.words())
    assert all(getattr(crop, part).float().allclose(getattr(shown, part).float(), atol=1e-4) for part in "RTS")


def test_menus_stay_short_with_3000_photos(pipeline, tmp_path):
    names = [f"{number:04}.jpg" for number in range(3000)]
    thumbnails = pipeline.scene.thumbnails[:1] * 3000
    scene = replace(pipeline.scene, names=names, splits={"train": list(range(3000))}, thumbnails=thumbnails)
    server = viser.ViserServer(host="127.0.0.1", verbose=False)
    try:
        book = LookBook(SimpleNamespace(scene=scene, config=pipeline.model.config, step=0), tmp_path)
        controls = Controls(server.gui, book, Mock(), Mock(), Mock(), Lock())
        assert controls.search.visible and controls.first.options == ("default",)
        controls.search.value = "299"
        controls.choose_photo(2500)
        assert {"2999.jpg", "0299.jpg", "2500.jpg"} < set(controls.first.options) and len(controls.first.options) < 20
        assert controls.read().first == 2500
    finally:
        server.stop()


def test_export_of_an_empty_model_stops():
    with pytest.raises(SystemExit, match="no surface to export"):
        on_surfaces(torch.zeros(5000, 3), torch.full((5000, 1), 0.1))
