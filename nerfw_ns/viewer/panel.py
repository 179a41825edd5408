"""Joins the appearance panel to nerfstudio's viewer. `host/viewer.py` does the same for the Render tab."""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import viser
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.viewer.render_state_machine import RenderAction, RenderStateMachine
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from nerfstudio.viewer.viewer_elements import ViewerControl
from nerfstudio.viewer_legacy.server.viewer_utils import IOChangeException

from nerfw_ns.errors import InputError
from nerfw_ns.host.socket import refuse_strangers
from nerfw_ns.host.viewer import RenderTab, show_crop
from nerfw_ns.models.base import Outputs, WildModel
from nerfw_ns.rendering.camera_path import LOOK_KEY, parse_camera_path, read_path_file
from nerfw_ns.rendering.looks import LookBook, LookMix
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.rendering.photo_names import printable
from nerfw_ns.viewer.controls import Controls
from nerfw_ns.viewer.dialogs import ask_to_load, tell
from nerfw_ns.viewer.exporting import add_export_buttons
from nerfw_ns.viewer.floor import keep_above_ground
from nerfw_ns.viewer.frames import Choice, Frames
from nerfw_ns.viewer.saving import save_path

if TYPE_CHECKING:
    from nerfstudio.viewer.viewer import Viewer

NO_CLICK = -1
RETRY_SECONDS = 0.5
_LEAST_UPRIGHT = 0.2
"""A camera whose up has a smaller z looks nearly straight down or up, and keeps its own up."""


class AppearancePanel(ViewerControl):
    """Does nothing until a viewer sets it up, so that other commands keep their own looks."""

    def __init__(self, model: WildModel) -> None:
        self.model = model
        self._drawn: Choice | None = None

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        refuse_strangers(self.viser_server)
        self._run, self._lock = viewer.log_filename.parent.absolute(), viewer.train_lock or nullcontext()
        book = LookBook(self.model, self._run)
        self.frames, self.orbit = Frames(book), Orbit(self.model.scene)
        self.frames.render(self.orbit.cameras(1, 4, 3), Choice())  # Compiles the kernels before anyone waits for them.
        gui = self.viser_server.gui
        with gui.add_folder("Appearance", order=viewer.stats_markdown.order + 0.5):
            self.controls = Controls(gui, book, self._redraw, self._save, self._go_to, self._lock)
        self._render_tab = RenderTab(self.viser_server, self._run, self._save_path, self._offer_paths)
        add_export_buttons(gui, viewer.control_panel, book, lambda: self.frames.mix(self.controls.read()), self._lock)
        viewer.toggle_cameravis_button()  # The drawn cameras would cover the scene, so they start hidden.
        viewer.show_images.on_click(lambda _: viewer._trigger_rerender())
        # The host notes the camera last clicked, and starts at 0, which would pass for a click.
        viewer.current_camera_idx = NO_CLICK
        self.viser_server.on_client_connect(self._welcome)
        viewer.update_step(self.model.step)
        self.model.viewer_frame = self._frame

    def _welcome(self, client: viser.ClientHandle) -> None:
        self._show_cameras(set())
        self._go_to(client, None)
        keep_above_ground(client, self.model.scene)
        threading.Thread(target=self.controls.refresh, daemon=True).start()  # viser holds a lock during this call.

    def _frame(self, camera: Cameras, crop: OrientedBox | None) -> Outputs:
        """The host interrupts a frame from a line tracer, which would slow every line and could strike inside a lock.

        So the tracer is set aside, and the host's wish to stop is asked for between chunks.
        """
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            return self._draw(camera, crop)
        finally:
            sys.settrace(tracer)

    def _draw(self, camera: Cameras, crop: OrientedBox | None) -> Outputs:
        clicked, self.viewer.current_camera_idx = self.viewer.current_camera_idx, NO_CLICK
        if clicked != NO_CLICK:
            self.controls.choose_photo(clicked)
        choice = self._drawn = self.controls.read()
        self._show_cameras(self._cameras_away_from(camera) if choice.layer is None else set())
        host = self.viewer.control_panel
        normals = host.output_render == "normals" or (host.split and host.split_output_render == "normals")
        try:
            return self.frames.render(camera, choice, crop, normals, self._interrupter(choice))
        except InputError as error:  # A saved look is damaged or gone. An exception would end this tab's rendering.
            self.controls.say(str(error))
            return self.frames.render(camera, Choice(), crop, normals, self._interrupter(choice))

    def _cameras_away_from(self, camera: Cameras) -> set[int]:
        """From a photo's own place, its drawn camera would fill the screen with its thumbnail."""
        positions = self.model.scene.cameras.camera_to_worlds[:, :, 3]
        reach = 3 * self.viewer.config.camera_frustum_scale / VISER_NERFSTUDIO_SCALE_RATIO
        distances = (positions - camera.camera_to_worlds[0, :, 3].cpu()).norm(dim=-1)
        return set((distances >= reach).nonzero()[:, 0].tolist())

    def _show_cameras(self, photos: set[int]) -> None:
        """Only these, and only if the user has asked for cameras."""
        for photo, handle in list(getattr(self.viewer, "camera_handles", {}).items()):
            handle.visible = self.viewer.hide_images.visible and photo in photos

    def _interrupter(self, choice: Choice) -> Callable[[], None]:
        tab = threading.current_thread()

        def interrupt() -> None:
            if isinstance(tab, RenderStateMachine):
                tab.check_interrupt(None, "line", None)
                if tab.state == "high" and tab.next_action is not None and self.controls.read() != choice:
                    raise IOChangeException

        return interrupt

    def _redraw(self, retry: bool = True) -> None:
        """A `step` redraws at the present size, which is cached. The host's own rerender would start coarse."""
        for tab in list(self.viewer.render_statemachines.values()):
            tab.action(RenderAction("step", self.viewer.get_camera_state(tab.client)))
        if retry:  # The host drops an action that arrives just as it wakes.
            choice = self.controls.read()
            timer = threading.Timer(RETRY_SECONDS, self._redraw_if_missed, [choice])
            timer.daemon = True
            timer.start()

    def _redraw_if_missed(self, choice: Choice) -> None:
        if self.controls.read() == choice != self._drawn:
            self._redraw(retry=False)

    def _save(self, name: str) -> None:
        with self._lock:
            look = self.frames.look(self.controls.read())
        self.frames.book.save(name, look, replace=True)  # The panel has asked.

    def _save_path(self, client: viser.ClientHandle, name: str, document: dict[str, Any] | None) -> None:
        choice = self.controls.read()
        path = None if document is None else document | {LOOK_KEY: self.frames.mix(choice)._asdict()}
        save_path(client, self._run, self._render_tab.folder, name, path, choice.layer is not None)

    def _offer_paths(self, client: viser.ClientHandle) -> None:
        files = {printable(file.name): file for file in sorted(self._render_tab.folder.glob("*.json"))}
        if not files:
            tell(client, "Load Path", f"There is no path in {self._render_tab.folder} yet.")
            return

        def load(name: str) -> None:
            try:
                self._load_path(files[name])
            except InputError as error:
                tell(client, "Load Path", str(error))

        ask_to_load(client, "Load Path", "Camera Path", list(files), load)

    def _load_path(self, file: Path) -> None:
        """With all that it records, so that saving it again loses nothing."""

        def restore(document: Any) -> LookMix | None:
            path = parse_camera_path(document)
            self._render_tab.load(file.stem, document, path.camera_type, (path.width, path.height))
            show_crop(self.viewer.control_panel, document.get("crop"))
            return path.look

        if (look := read_path_file(file, restore)) is not None:
            self.controls.show_mix(look)

    def _go_to(self, client: viser.ClientHandle | None, photo: int | None) -> None:
        """Put a tab's camera where a photo was taken, or at the home view. It then turns about the landmark."""
        if client is None:
            return
        if photo is None:
            camera = self.orbit.cameras(1, max(1, round(1000 * client.camera.aspect)), 1000)
        else:
            camera = self.model.scene.camera(photo)
        _, up, _, position = camera.camera_to_worlds[0].unbind(-1)
        ahead = self.orbit.pivot(camera)
        with client.atomic():
            client.camera.position = position.numpy() * VISER_NERFSTUDIO_SCALE_RATIO
            client.camera.look_at = ahead.numpy() * VISER_NERFSTUDIO_SCALE_RATIO
            client.camera.up_direction = (torch.eye(3)[2] if up[2] > _LEAST_UPRIGHT else up).numpy()
            client.camera.fov = 2 * math.atan(float(camera.height / camera.fy) / 2)
        self._render_tab.set_fov(math.degrees(client.camera.fov))
