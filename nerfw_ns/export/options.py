"""What an export can be asked for. This loads without torch, so that a slip is refused at once."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from nerfw_ns.errors import InputError
from nerfw_ns.files import check_output

Coordinates = Literal["input", "upright"]
Quality = Literal["draft", "normal", "high"]
MOST_LOOKS = 12


class Effort(NamedTuple):
    pixels: int
    """Of all the photos that are used."""
    plain_views: int
    """How many renders of the field cover what a page shows beyond the photos."""
    plain_side: int
    """Their longer side."""
    steps: int
    """Of fitting splats."""
    seconds: float
    """The fit takes fewer steps if the splats would otherwise take longer than this in all."""
    splats: int
    """The most that there may be."""
    cells: int
    """Along a side of the mesh's grid."""
    faces: int
    """The most that the mesh may have."""
    texture: int
    """Texels along a side of its texture."""


QUALITIES: dict[Quality, Effort] = {
    "draft": Effort(3_000_000, 12, 48, 400, math.inf, 40_000, cells=128, faces=20_000, texture=1024),
    "normal": Effort(70_000_000, 26, 200, 3000, 165, 400_000, cells=384, faces=120_000, texture=4096),
    "high": Effort(300_000_000, 50, 320, 6000, math.inf, 1_000_000, cells=512, faces=480_000, texture=8192),
}


def check_export(
    path: Path, looks: int, coordinates: Coordinates | None, quality: Quality, worded: bool = False
) -> str:
    """The kind of file, as a suffix in lower case. It is `worded` if it is to have a title or a credit."""
    kind = path.suffix.lower()
    if kind not in (".html", ".ply", ".spz", ".glb"):
        raise InputError(
            f"Cannot tell what to write to {path}. "
            "End it in .html for a page, .ply or .spz for splats, or .glb for a mesh."
        )
    if kind == ".spz" and find_spec("gsply") is None:
        raise InputError(f"Writing {path} needs gsply. Run `pip install gsply`, or export a .ply.")
    if worded and kind != ".html":
        raise InputError(f"{path} has no place for a title or a credit. Leave them out, or export an .html page.")
    if looks > (MOST_LOOKS if kind == ".html" else 1):
        cure = f"at most {MOST_LOOKS}" if kind == ".html" else "one, or export an .html page, which blends several"
        raise InputError(f"{path} cannot hold {looks} looks. Give {cure}.")
    if coordinates is not None and kind == ".html":
        raise InputError(f"{path} is a page, which is always upright. Leave out --coordinates.")
    if coordinates not in (None, *get_args(Coordinates)) or quality not in QUALITIES:
        raise InputError(f"The coordinates are input or upright, and the quality is one of {', '.join(QUALITIES)}.")
    check_output(path)
    return kind
