"""Who may talk to the viewer."""

import socket
from threading import Lock
from types import SimpleNamespace

import pytest
import viser
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.viewer.viewer import Viewer
from tiny_runs import tiny_run

from nerfw_ns.engine.runs import open_run
from nerfw_ns.host.socket import is_welcome, refuse_strangers

UPGRADE = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Protocol": f"viser-v{getattr(viser, '__version__', 0)}",
}


def ask(server, headers, path="/"):
    """The status of the answer, and the open connection."""
    connection = socket.create_connection(("127.0.0.1", server.get_port()), timeout=20)
    lines = (f"{name}: {value}\r\n" for name, value in {"Host": f"127.0.0.1:{server.get_port()}", **headers}.items())
    connection.sendall(f"GET {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode())
    return int(connection.recv(4096).split()[1]), connection


def status(*request):
    code, connection = ask(*request)
    connection.close()
    return code


def test_a_viewer_answers_only_its_own_page(tmp_path, monkeypatch):
    pipeline = open_run(tiny_run(tmp_path))
    (tmp_path / "private.txt").write_text("private")
    viewer = Viewer(ViewerConfig(websocket_host="127.0.0.1"), tmp_path / "log", tmp_path, pipeline, train_lock=Lock())
    server = viewer.viser_server
    try:
        assert status(server, {}) == 200
        assert status(server, UPGRADE | {"Origin": f"http://127.0.0.1:{server.get_port()}"}) == 101
        assert status(server, UPGRADE | {"Origin": "https://other.example"}) == 403
        assert status(server, {}, "/.." * 20 + str(tmp_path / "private.txt")) == 403
        monkeypatch.setenv("NERFW_VIEWER_ORIGINS", "https://proxy.example https://other.example/")
        assert status(server, UPGRADE | {"Origin": "https://other.example"}) == 101
    finally:
        server.stop()


def test_the_page_of_a_share_link_is_answered_while_the_link_lasts():
    server = viser.ViserServer(host="127.0.0.1", verbose=False)
    shared = UPGRADE | {"Host": "link.example", "Origin": "https://link.example"}
    try:
        refuse_strangers(server)
        assert status(server, shared) == 403
        server._share_tunnel = SimpleNamespace(get_url=lambda: "https://link.example", close=lambda: None)
        assert status(server, shared) == 101
        assert status(server, shared | {"Origin": "https://other.example"}) == 403
        server._share_tunnel.get_url = lambda: None
        assert status(server, shared) == 403
    finally:
        server.stop()


def test_a_page_that_came_before_the_guard_is_thrown_out():
    server = viser.ViserServer(host="127.0.0.1", verbose=False)
    try:
        code, connection = ask(server, UPGRADE | {"Origin": "https://other.example"})
        assert code == 101, "viser now refuses other origins by itself."
        refuse_strangers(server)
        with connection:
            connection.settimeout(10)
            while connection.recv(1 << 16):  # It times out if the connection stays.
                pass
    finally:
        server.stop()


@pytest.mark.parametrize(
    ("headers", "listening_on", "welcome"),
    [
        ({"Host": "localhost:7007", "Origin": "http://localhost:7007"}, "127.0.0.1", True),
        ({"Host": "[::1]:9000", "Origin": "http://[::1]:9000"}, "127.0.0.1", True),
        ({"Host": "localhost:7007", "Origin": "https://a.example", "X-Forwarded-Host": "a.example"}, "127.0.0.1", True),
        ({"Host": "lab.example:7007", "Origin": "http://lab.example:7007"}, "0.0.0.0", True),
        ({"Host": "lab.example:7007", "Origin": "http://lab.example:7007"}, "127.0.0.1", False),
        ({"Host": "lab.example:7007", "Origin": "http://other.example:7007"}, "0.0.0.0", False),
        ({"Host": "localhost:7007", "Origin": "http://localhost:8888"}, "127.0.0.1", False),
        ({"Host": "localhost:7007", "Origin": "null"}, "127.0.0.1", False),
    ],
)
def test_which_pages_are_welcome(headers, listening_on, welcome):
    assert is_welcome("/", headers, listening_on, set()) == welcome
