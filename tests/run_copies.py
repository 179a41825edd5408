"""Copies of a trained run that tests may change, and ways to read what commands write."""

import json
import shutil
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import torch
import yaml
from PIL import Image, ImageSequence

from nerfw_ns.cli.main import main
from nerfw_ns.migrations.scene import load_scene
from nerfw_ns.rendering.orbit import Orbit
from nerfw_ns.storage import load_file, save_file

DAY, OVERCAST, DUSK = "train_000.png", "train_001.png", "train_002.png"


def copy_run(config_path, folder, photos=True):
    """The copy's config.yml. Without `photos`, the data folder and the first run folder that it names do not exist."""
    shutil.copytree(config_path.parent, folder, ignore=shutil.ignore_patterns("scores.*", "looks", "events.*"))
    if not photos:
        config, gone = read_config(config_path), folder.parent / "another machine"
        data = config.pipeline.datamanager
        data.data, data.dataparser.data, config.output_dir = gone / "scene", gone / "scene", gone
        (folder / "config.yml").write_text(yaml.dump(config))
    return folder / "config.yml"


def rename_photos(config_path, names):
    """Give the first training photos of a copied run other names."""
    scene = load_scene(config_path.parent)
    scene.names[: len(names)] = names
    scene.save(config_path.parent)
    (checkpoint,) = config_path.parent.glob("*/*.ckpt")
    state = load_file(checkpoint)
    header = json.loads(state["pipeline"]["header"].numpy().tobytes()) | {"photos": scene.train_names}
    state["pipeline"]["header"] = torch.tensor(list(json.dumps(header).encode()), dtype=torch.uint8)
    save_file(state, checkpoint)


def read_config(config_path):
    return yaml.load(config_path.read_text(), Loader=yaml.Loader)


def nerfw(command, config_path, output, *flags):
    main([command, "--load-config", str(config_path), "--output-path", str(output), *map(str, flags)])
    return output


def camera_path(config_path, count=3, width=48, height=36):
    """What the viewer's Render tab would export for a stretch of the fly-through."""
    poses = Orbit(load_scene(config_path.parent)).cameras(4 * count, width, height).camera_to_worlds[:count]
    frames = [{"camera_to_world": [*pose.flatten().tolist(), 0, 0, 0, 1], "fov": 50} for pose in poses]
    size = {"render_width": width, "render_height": height}
    return {"camera_type": "perspective", "seconds": count / 10, "camera_path": frames, **size}


def picture(path):
    return np.asarray(Image.open(path).convert("RGB")) / 255


def frames_of(path: Path):
    """[frame, height, width, 3] from a video or a folder."""
    if path.is_dir():
        return np.stack([picture(frame) for frame in sorted(path.iterdir())])
    if path.suffix == ".gif":
        return np.stack([np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open(path))]) / 255
    reader = imageio_ffmpeg.read_frames(str(path))
    width, height = next(reader)["size"]
    return np.stack([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader]) / 255


def gap(first, second):
    return float(np.abs(first - second).mean())


def warmth(image):
    """Dusk is warm, and day is not."""
    return float((image[..., 0] - image[..., 2]).mean())
