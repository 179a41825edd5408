from pathlib import Path

from nerfw_ns.scene import Scene


def load_scene(run: Path) -> Scene:
    return Scene.load(run)
