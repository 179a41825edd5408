"""What an export can be asked for. This loads without torch, so that a slip is refused at once."""

from pathlib import Path
from typing import Literal, NamedTuple, get_args

from nerfw_ns.errors import InputError
from nerfw_ns.files import check_output

Coordinates = Literal["input", "upright"]
Quality = Literal["draft", "normal", "high"]
MOST_LOOKS = 12


class Effort(NamedTuple):
    views: int
    """How many are rendered to fit splats to. A mesh takes half as many."""
    side: int
    """The most pixels along a view. It has no more than the photos were trained at."""
    steps: int
    """Of fitting splats."""
    splats: int
    """The most that there may be."""
    cells: int
    """Along a side of the mesh's grid."""
    faces: int
    """The most that the mesh may have."""
    texture: int
    """Texels along a side of its texture."""


QUALITIES: dict[Quality, Effort] = {
    "draft": Effort(views=48, side=160, steps=250, splats=30_000, cells=128, faces=20_000, texture=512),
    "normal": Effort(views=180, side=400, steps=1000, splats=160_000, cells=384, faces=120_000, texture=2048),
    "high": Effort(views=360, side=800, steps=6000, splats=1_000_000, cells=512, faces=480_000, texture=4096),
}


def check_export(path: Path, looks: int, coordinates: Coordinates | None, quality: Quality) -> str:
    """The kind of file, as a suffix in lower case."""
    kind = path.suffix.lower()
    if kind not in (".html", ".ply", ".glb"):
        raise InputError(
            f"Cannot tell what to write to {path}. End it in .html for a page, .ply for splats or .glb for a mesh."
        )
    if looks > (MOST_LOOKS if kind == ".html" else 1):
        cure = f"at most {MOST_LOOKS}" if kind == ".html" else "one, or export an .html page, which blends several"
        raise InputError(f"{path} cannot hold {looks} looks. Give {cure}.")
    if coordinates is not None and kind == ".html":
        raise InputError(f"{path} is a page, which is always upright. Leave out --coordinates.")
    if coordinates not in (None, *get_args(Coordinates)) or quality not in QUALITIES:
        raise InputError(f"The coordinates are input or upright, and the quality is one of {', '.join(QUALITIES)}.")
    check_output(path)
    return kind
