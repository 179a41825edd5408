"""The report's charts, as data URLs. Each is narrow enough to be read on a phone."""

import io

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from nerfw_ns.rendering.data_urls import data_url
from nerfw_ns.report.coverage import FEWEST_PHOTOS, Coverage

THIN_COLOUR = (240, 110, 0)
_LOG_RANGE = 30
"""A curve whose values span more than this factor gets a logarithmic axis."""


def curve(history: list[dict[str, float]], name: str, points: int) -> Figure:
    samples = np.array([(row["step"], row[name]) for row in history if name in row])
    steps, values = np.array([part.mean(0) for part in np.array_split(samples, min(len(samples), points))]).T
    figure = Figure(figsize=(3.4, 2), layout="constrained")
    axes = figure.add_subplot(title="training PSNR, dB" if name == "psnr" else name.replace("_", " "), xlabel="step")
    axes.plot(steps, values, linewidth=1, marker="." if len(steps) == 1 else "")
    axes.xaxis.set(major_locator=MaxNLocator(4, integer=True), major_formatter=EngFormatter(sep=""))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    if name != "psnr" and values.min() > 0 and values.max() > _LOG_RANGE * values.min():
        axes.set_yscale("log")
        axes.locator_params("y", numticks=4)
        axes.yaxis.set_minor_formatter(NullFormatter())
    axes.title.set_fontsize(10)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def plan(coverage: Coverage, cameras: Float[np.ndarray, "photo 3"], right: Float[np.ndarray, " 3"]) -> Figure:
    """The place from above, turned so that `right` points right."""
    turn = np.array([[right[0], -right[1]], [right[1], right[0]]])
    points, thin, cameras = coverage.points.numpy()[:, :2] @ turn, coverage.thin.numpy(), cameras[:, :2] @ turn
    figure = Figure(figsize=(4, 4), layout="constrained")
    axes = figure.add_subplot(aspect="equal")
    axes.plot(*points[~thin].T, ".", color="0.65", markersize=1, label="well covered")
    axes.plot(
        *points[thin].T, ".", color=np.divide(THIN_COLOUR, 255), markersize=2, label=f"under {FEWEST_PHOTOS} photos"
    )
    axes.plot(*cameras.T, "^", color="#1259c3", markersize=2.5, label="cameras")
    ends = np.concatenate([np.quantile(part, (0.03, 0.97), axis=0) for part in (points, cameras) if len(part)])
    middle, half = (ends.min(0) + ends.max(0)) / 2, 0.6 * np.ptp(ends, axis=0).max() + 1e-3
    axes.set(xlim=(middle[0] - half, middle[0] + half), ylim=(middle[1] - half, middle[1] + half), xticks=[], yticks=[])
    figure.legend(loc="outside lower center", ncols=3, markerscale=4, frameon=False, handletextpad=0, columnspacing=0.5)
    return figure


def url_of(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160, metadata={"Software": None})
    return data_url(buffer.getvalue(), "image/png")
