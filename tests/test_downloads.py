"""Pretrained weights, from a stand-in for the Hub."""

import hashlib
import os
import signal
import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from training import TINY, config_for

from nerfw_ns.engine.runs import train
from nerfw_ns.pretrained import dino
from nerfw_ns.pretrained.hub import HubWeights, Unavailable

CONTENT = b"weights" * 100
WEIGHTS = HubWeights("maker/model", 100, hashlib.sha256(CONTENT).hexdigest())


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"ETag": '"1"', "X-Repo-Commit": "0" * 40, "Content-Length": len(CONTENT)}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.server.on_download()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.content, server.on_download, server.closing = CONTENT, lambda: None, threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/{filename}")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("NERFW_OFFLINE")
        yield server
        server.closing.set()
        server.shutdown()


def test_weights_are_downloaded_once_and_only_when_asked(hub, capsys):
    with pytest.raises(Unavailable, match="has not been downloaded"):
        WEIGHTS.cached()
    assert WEIGHTS.fetch().read_bytes() == CONTENT and WEIGHTS.fetch() == WEIGHTS.cached()
    assert capsys.readouterr().err.count("Downloading maker/model (100 MB)") == 1


def test_other_weights_are_refused(hub):
    hub.content = CONTENT[::-1]
    for attempt in (WEIGHTS.fetch, WEIGHTS.cached):
        with pytest.raises(Unavailable, match="wrong SHA-256"):
            attempt()


@pytest.mark.parametrize("package", ["huggingface_hub", "safetensors"])
def test_a_missing_package_is_a_reason_and_no_crash(hub, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(Unavailable, match=package):
        WEIGHTS.fetch()


def test_a_refused_connection_is_a_reason_on_one_line(hub):
    hub.shutdown()
    hub.server_close()
    reason = dino.load_dino(torch.device("cpu"), fetch=True)
    assert "could not be downloaded" in reason and "hf download" in reason and "\n" not in reason


def test_a_stalled_download_is_given_up(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DOWNLOAD_TIMEOUT", 0.2)
    hub.on_download = hub.closing.wait
    with pytest.raises(Unavailable, match="timed out"):
        WEIGHTS.fetch()


def test_ctrl_c_ends_a_stalled_download_and_the_next_one_works(hub, request):
    # A shell starts background jobs with SIGINT ignored.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    hub.on_download = lambda: (os.kill(os.getpid(), signal.SIGINT), hub.closing.wait())
    with pytest.raises(KeyboardInterrupt):
        WEIGHTS.fetch()
    hub.on_download = lambda: None
    assert WEIGHTS.fetch().read_bytes() == CONTENT


def test_other_tests_find_no_weights():
    assert "has not been downloaded" in dino.load_dino(torch.device("cpu"), fetch=True)


@pytest.mark.parametrize(("minutes", "downloads"), [(0.001, 1), (None, 0)])
def test_training_downloads_before_it_starts_if_it_may_need_to(hub, demo_scene, tmp_path, minutes, downloads):
    """What arrives is not DINOv2, so training also has to go on without it."""
    started = []
    hub.on_download = lambda: started.append(any(tmp_path.rglob("scene.pt")))
    config = config_for(demo_scene, tmp_path / "outputs", steps=2, rays=64, **TINY)
    config.max_minutes = minutes
    train(config)
    assert set(started) == ({False} if downloads else set())
