import hashlib
import io
import math
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image, ImageFilter

from nerfw_ns.evaluation import lpips
from nerfw_ns.evaluation.metrics import MAX_PSNR, MS_SSIM_MIN_SIDE, quantise, score_image


def noisy_pair(height, width, noise=0.05):
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(1, 3, height // 8 + 2, width // 8 + 2, generator=generator)
    photo = torch.nn.functional.interpolate(coarse, (height, width), mode="bicubic")[0].permute(1, 2, 0).clamp(0, 1)
    return (photo + noise * torch.randn(photo.shape, generator=generator)).clamp(0, 1), photo


def test_every_8_bit_level_survives_and_the_rest_is_truncated():
    levels = torch.arange(256.0)
    for image in (levels / 255, levels * (1 / 255), (levels.double() / 255), (levels + 0.99) / 255):
        assert torch.equal((quantise(image) * 255).round(), levels)


def test_psnr_of_a_known_offset():
    photo = torch.full((16, 16, 3), 100 / 255)
    assert score_image(photo + 5.5 / 255, photo)["psnr"] == pytest.approx(20 * math.log10(255 / 5))


@pytest.mark.parametrize(("height", "width", "noise"), [(11, 11, 0.1), (97, 60, 0.02), (170, 200, 0.2)])
def test_psnr_and_ssim_match_nerfbaselines(height, width, noise):
    theirs = pytest.importorskip("nerfbaselines.metrics")
    from nerfbaselines.utils import convert_image_dtype

    pair = noisy_pair(height, width, noise)
    render, photo = (convert_image_dtype(convert_image_dtype(image.numpy(), np.uint8), np.float32) for image in pair)
    scores = score_image(*pair)
    assert scores["psnr"] == pytest.approx(theirs.psnr(render, photo), abs=1e-3)
    assert scores["ssim"] == pytest.approx(theirs.ssim(render, photo), abs=1e-4)


def test_ms_ssim_is_left_out_below_its_limit_and_falls_with_noise():
    assert "ms_ssim" not in score_image(*noisy_pair(MS_SSIM_MIN_SIDE - 1, 200))
    light, heavy = (score_image(*noisy_pair(200, MS_SSIM_MIN_SIDE, noise))["ms_ssim"] for noise in (0.02, 0.2))
    assert 0 < heavy < light < 1


@pytest.mark.parametrize("size", [(1, 1), (1, 30), (30, 1), (2, 2), (5, 40), (10, 10), (161, 161)])
def test_scores_are_finite_for_tiny_identical_opposite_and_broken_images(size):
    _, photo = noisy_pair(*size)
    identical = score_image(photo, photo)
    assert identical["psnr"] == MAX_PSNR
    assert identical["ssim"] == pytest.approx(1)
    for render in (1 - photo, photo * math.nan, photo + math.inf):
        scores = score_image(render, photo)
        assert all(map(math.isfinite, scores.values()))
        assert scores["psnr"] < 30


def test_images_of_different_sizes_are_not_broadcast():
    with pytest.raises(ValueError, match="one size"):
        score_image(torch.zeros(1, 20, 3), torch.zeros(20, 20, 3))


@pytest.fixture
def weights_server(tmp_path, monkeypatch):
    """Serves a random AlexNet in place of torchvision's, to an empty cache. Yields the served file."""
    torch.manual_seed(0)
    with torch.device("meta"):
        shapes = torchvision.models.alexnet().features.state_dict(prefix="features.")
    content = io.BytesIO()
    torch.save({key: 0.05 * torch.randn(value.shape) for key, value in shapes.items()}, content)
    served = tmp_path / f"alexnet-{hashlib.sha256(content.getvalue()).hexdigest()[:8]}.pth"
    served.write_bytes(content.getvalue())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setitem(lpips.BACKBONE_URLS, "alex", f"http://127.0.0.1:{server.server_port}/{served.name}")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("NERFW_OFFLINE")
        yield served
        server.shutdown()


def cached_files(served):
    return [path for path in (served.parent / "torch").rglob("*") if path.is_file()]


def test_lpips_names_torchvisions_files():
    assert lpips.BACKBONE_URLS["alex"] == torchvision.models.AlexNet_Weights.IMAGENET1K_V1.url
    assert lpips.BACKBONE_URLS["vgg"] == torchvision.models.VGG16_Weights.IMAGENET1K_V1.url


def test_lpips_downloads_once_then_works_offline_and_matches_torchmetrics(weights_server, monkeypatch):
    from torchmetrics.functional.image import lpips as theirs

    lpips.load_lpips("alex")
    weights = torch.load(weights_server)
    weights_server.unlink()
    monkeypatch.setenv("NERFW_OFFLINE", "1")
    distance = lpips.load_lpips("alex")

    backbone = torchvision.models.alexnet()
    backbone.load_state_dict(weights, strict=False)
    monkeypatch.setattr(theirs, "_get_tv_model_features", lambda *_: backbone.features)
    render, photo = noisy_pair(64, 80)
    batches = (quantise(image).permute(2, 0, 1)[None] for image in (render, photo))
    expected = theirs.learned_perceptual_image_patch_similarity(*batches, normalize=True).item()
    assert expected > 0
    assert distance(render, photo) == pytest.approx(expected, rel=1e-4)
    assert distance(photo, photo) == 0
    assert 0 < distance(*noisy_pair(3, 5)) < 1


def test_lpips_downloads_nothing_offline(weights_server, monkeypatch):
    monkeypatch.setenv("NERFW_OFFLINE", "1")
    with pytest.raises(lpips.LpipsUnavailable, match="NERFW_OFFLINE"):
        lpips.load_lpips("alex")
    assert not cached_files(weights_server)


@pytest.mark.parametrize(("fault", "reason"), [("missing", "404"), ("altered", "invalid hash")])
def test_a_failed_lpips_download_gives_one_line_and_caches_nothing(weights_server, fault, reason):
    if fault == "missing":
        weights_server.unlink()
    else:
        weights_server.write_bytes(b"<html>Sign in to the Wi-Fi</html>")
    with pytest.raises(lpips.LpipsUnavailable, match=reason) as raised:
        lpips.load_lpips("alex")
    assert "\n" not in str(raised.value)
    assert not cached_files(weights_server)


def test_damaged_lpips_weights_are_named(weights_server):
    cached = weights_server.parent / "torch" / "hub" / "checkpoints" / weights_server.name
    cached.parent.mkdir(parents=True)
    cached.write_bytes(weights_server.read_bytes()[:1000])
    with pytest.raises(lpips.LpipsUnavailable, match=cached.name):
        lpips.load_lpips("alex")


def test_a_stalled_lpips_download_is_given_up(weights_server, monkeypatch):
    monkeypatch.setattr(lpips, "_SILENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setitem(lpips.BACKBONE_URLS, "alex", f"http://127.0.0.1:{silent.getsockname()[1]}/alexnet-00.pth")
        with pytest.raises(lpips.LpipsUnavailable, match="timed out"):
            lpips.load_lpips("alex")
    assert not cached_files(weights_server) and socket.getdefaulttimeout() is None


def test_vgg_is_not_downloaded_offline():
    with pytest.raises(lpips.LpipsUnavailable, match="NERFW_OFFLINE"):
        lpips.load_lpips("vgg")


@pytest.mark.filterwarnings("ignore::UserWarning:torchvision")
def test_vgg_lpips_matches_its_authors_package_on_real_photos(vgg_weights, real_data, monkeypatch):
    """The package has its own linear heads and scaling. It is handed the backbone, which it would download."""
    from lpips import LPIPS
    from safetensors.torch import load_file

    distance = lpips.load_lpips("vgg")
    backbone = torch.nn.ModuleDict({"features": torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])})
    backbone.load_state_dict({key: value for key, value in load_file(vgg_weights).items() if key.startswith("feat")})
    monkeypatch.setattr(torchvision.models, "vgg16", lambda *_, **__: backbone)
    reference = LPIPS(net="vgg", verbose=False)

    paths = sorted((real_data / "sacre-coeur-photos").glob("*.jpg"))[:2]
    photo, other = (Image.open(path).convert("RGB").resize((160, 120)) for path in paths)
    distances = []
    for render in (photo, photo.point(lambda level: 0.8 * level), photo.filter(ImageFilter.GaussianBlur(2)), other):
        pair = [torch.from_numpy(np.array(image)) / 255 for image in (render, photo)]
        distances.append(distance(*pair))
        expected = reference(*(image.permute(2, 0, 1)[None] for image in pair), normalize=True).item()
        assert distances[-1] == pytest.approx(expected, abs=1e-5)
    assert distances == sorted(distances) and distances[0] == 0 and distances[-1] > 0.5
