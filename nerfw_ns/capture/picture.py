"""A picture of a scene's cameras and sparse points, to see at a glance whether the poses make sense."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from nerfw_ns.capture.collection import Collection
from nerfw_ns.errors import InputError
from nerfw_ns.files import check_output, output_file

_MOST_POINTS = 40_000
_PANELS = (("from above", 0, 1), ("from the side", 1, 2))


def check_picture_path(path: Path) -> None:
    if path.suffix.lower()[1:] not in ("png", "jpg", "jpeg", "pdf", "svg"):
        raise InputError(f"Cannot tell which format {path} should have. End it in .png, .jpg, .pdf or .svg.")
    check_output(path)


def draw_collection(collection: Collection, path: Path) -> None:
    """Two views of scene space, each framed on all but the wildest cameras."""
    check_picture_path(path)
    figure = Figure(figsize=(14, 7), layout="constrained")
    reconstruction = collection.layout.reconstruction
    shown = collection.point_indices[:: len(collection.point_indices) // _MOST_POINTS + 1]
    points, colors = collection.frame.points(reconstruction.points[shown]), reconstruction.colors[shown] / 255
    suspect = {problem.name for problem in collection.problems if problem.kind == "badly_posed"}
    groups = {
        ("train", "tab:blue"): collection.part("train"),
        ("val", "tab:green"): collection.part("val"),
        ("test", "tab:orange"): collection.part("test"),
        ("badly posed", "tab:red"): [shot for name, shot in collection.shots.items() if name in suspect],
    }
    poses = {
        key: collection.frame.poses(np.array([shot.view.pose for shot in shots]))
        for key, shots in groups.items()
        if shots
    }
    positions = np.concatenate([np.zeros((1, 3)), *(group[:, :, 3] for group in poses.values())])
    distances = np.linalg.norm(positions, axis=1)
    framed = np.concatenate([positions[distances <= 4 * np.median(distances)], [[-1.2] * 3, [1.2] * 3]])
    middle, reach = (framed.min(axis=0) + framed.max(axis=0)) / 2, 0.55 * np.ptp(framed, axis=0).max()

    for axes, (title, across, up) in zip(figure.subplots(1, 2), _PANELS, strict=True):
        axes.scatter(points[:, across], points[:, up], c=colors, s=1, linewidths=0, rasterized=True)
        for (label, color), group in poses.items():
            starts, ends = group[:, :, 3], group[:, :, 3] - 0.05 * reach * group[:, :, 2]
            axes.plot([starts[:, across], ends[:, across]], [starts[:, up], ends[:, up]], color=color, linewidth=0.5)
            axes.scatter(starts[:, across], starts[:, up], color=color, s=10, label=f"{label} ({len(group)})", zorder=3)
        axes.set(title=title, xlabel="xyz"[across], ylabel="xyz"[up], aspect="equal")
        axes.set_xlim(middle[across] - reach, middle[across] + reach)
        axes.set_ylim(middle[up] - reach, middle[up] + reach)
        if poses:
            axes.legend(loc="upper right")
    with output_file(path) as draft:
        figure.savefig(draft, dpi=110)
