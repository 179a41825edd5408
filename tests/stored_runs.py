"""The runs that release f98863f trained, with their scene. They are tiny, so a copy opens and resumes in a second."""

import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image

STORED = Path(__file__).parent / "stored"
SCENE = STORED / "f98863f" / "scene"


def stored_run(folder, method="nerfw"):
    """A copy of a run, which finds its photos in the copy `folder / "scene"`."""
    shutil.copytree(SCENE, folder / "scene", dirs_exist_ok=True)
    run = shutil.copytree(STORED / "f98863f" / method, folder / "outputs" / "scene" / method / "run")
    parts = "".join(f"{{0}}- '{part}'\n" for part in folder.parts)
    text = (run / "config.yml").read_text()
    for indent in ("    ", ""):
        text = text.replace(f"\n{indent}- /\n{indent}- data\n", "\n" + parts.format(indent))
    (run / "config.yml").write_text(text)
    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def misses(pipeline, picture):
    """The differences, in levels of 255, between a run's render of its second photo and a stored one."""
    outputs = pipeline.render_photo(1)
    rendered = torch.cat([outputs["rgb"], outputs["rgb_full"]], 1).cpu().numpy() * 255
    return np.abs(rendered - np.array(Image.open(picture)))
