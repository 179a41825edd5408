"""Between a `Step` and the named tensors in which the first release passed one, for programs written against it."""

from __future__ import annotations

from dataclasses import make_dataclass
from typing import Any

import torch
from torch import Tensor

from nerfw_ns.fields.background import _needless_density
from nerfw_ns.fields.parts import Batch, Hits, Occlusion, Rays, Step, Terms
from nerfw_ns.fields.static import _field_terms
from nerfw_ns.fields.transient import _judge
from nerfw_ns.kernels.spacing import Samples

_WEIGHTS = ("uncertainty", "clutter", "depth", "distortion", "clearing", "open_ground", "haze", "look")
WeightsInOrder: Any = make_dataclass("WeightsInOrder", [(name, float, 0.0) for name in _WEIGHTS])
"""As `Objective`'s last base, this keeps the order of its arguments."""


def named(step: Step) -> dict[str, Any]:
    hits = step.hits
    names = {"rgb": step.rgb, "sky": step.background, "look": step.look, "grounded": step.rays.grounded}
    names |= {"edges": hits.samples.edges, "weights": hits.weights} | (
        step.occlusion._asdict() if step.occlusion else {}
    )
    return names | {"course": hits.course}


def terms_of_named(loss: Any, named: dict[str, Any], batch: Batch, weight: float, progress: Tensor, sky: bool) -> Terms:
    unused, weights = torch.empty(0), named["weights"]
    samples = Samples(named["edges"], unused, unused, unused)
    hits = Hits(unused, unused, named.get("course"), samples, weights, named.get("proposal_loss"))  # type: ignore[arg-type]
    occlusion = Occlusion(*(named.get(name, unused) for name in Occlusion._fields)) if "beta" in named else None
    rays = Rays(unused, unused, unused, unused, named["grounded"])
    step = Step(rays, hits, unused, unused, named["look"], named["rgb"], named["sky"], occlusion, progress)
    terms, trust = ({}, 1.0) if occlusion is None else _judge(loss, weight, step, batch)
    terms |= _field_terms(loss, hits, rays.grounded, batch) | loss.photo_terms(step, batch, batch.counts * trust)
    terms["clearing"] = loss.clearing * _needless_density(step, batch)
    if "in_the_open" in named:
        terms["open_ground"] = loss.open_ground * (weights * named["in_the_open"]).sum(-1).mean()
    return terms | ({"haze": loss.haze * weights.sum(-1).clamp(max=0.4).mean()} if sky else {})
