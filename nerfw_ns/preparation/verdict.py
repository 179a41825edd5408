"""Which photos were placed, and why the others were not: the record in a scene, and the lines for a person."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from nerfw_ns.capture.names import photo_files
from nerfw_ns.capture.text import read_text
from nerfw_ns.messages import some

UNPLACED_FILE = "unplaced.txt"
COPY_OF = "it is a copy of "


def write_unplaced(scene: Path, unplaced: Mapping[str, str]) -> None:
    lines = "".join(f"{name}\t{' '.join(reason.split())}\n" for name, reason in sorted(unplaced.items()))
    (scene / UNPLACED_FILE).write_text(lines, encoding="utf-8", errors="surrogateescape")


def verdict(scene: Path) -> list[str]:
    """Empty for a scene that came with its poses."""
    if not (scene / UNPLACED_FILE).is_file():
        return []
    by_reason = defaultdict(list)
    for line in filter(None, read_text(scene / UNPLACED_FILE, 1 << 30).split("\n")):
        name, _, reason = line.rpartition("\t")
        by_reason[COPY_OF + "another" if reason.startswith(COPY_OF) else reason].append(name)
    placed, left = len(photo_files(scene / "images")), sum(map(len, by_reason.values()))
    lines = [f"Placed {placed} of {placed + left} photos." + (f" {UNPLACED_FILE} lists the others:" if left else "")]
    commonest = sorted(by_reason.items(), key=lambda item: -len(item[1]))[:10]
    return lines + [f"  {some(names, 4)}: {reason}." for reason, names in commonest]
