"""All that is taken out of a photo: its occluders, what the user selects, their shadows and a margin."""

import numpy as np

from nerfw_ns.plates import matting
from nerfw_ns.plates.filters import Mask, blur, dilate, grey, size_of, smoothed
from nerfw_ns.plates.outlines import Outliner
from nerfw_ns.plates.records import Evidence, Holes, Masks, Recognised, TargetView
from nerfw_ns.plates.shadows import find_shadows
from nerfw_ns.plates.strokes import select

_MARGIN = 1 / 400
"""Of the longer side. It takes in blur, fringes of colour and the halo of a camera's sharpening."""
_NO_GROUND, _SURELY = -2, 1.5
"""Below the first log odds a pixel is no ground. Above the second it surely is ground, or sky."""
_STRIKING = 0.2
"""A sign or a lamp stands out from its surroundings by this much, and a copy of it would be noticed."""


def find_holes(
    view: TargetView, recognised: Recognised, evidence: Evidence, ground: Mask, masks: Masks, outliner: Outliner
) -> Holes:
    margin, movable = max(1, round(_MARGIN * max(size_of(ground)))), recognised.movable
    things, around = matting.find_occluders(view.rgb, evidence, movable, outliner)
    backdrop = (np.maximum(recognised.ground, recognised.sky) > _SURELY) & ~around
    (selected, _), (kept, strokes) = (select(one, view.rgb, outliner, around, backdrop) for one in masks[:2])
    ground = ground & ((recognised.ground > _NO_GROUND) | (movable > _NO_GROUND))

    def shadows(casting: Mask) -> tuple[Mask, Mask]:
        return find_shadows(
            view.rgb, view.render, casting, ground & ~around, evidence.likeness < matting.SETTINGS.shared
        )

    if kept.any():
        # What is found around a thing that stays was found for that thing's sake.
        beside = dilate(kept, 4 * margin)
        others = matting.with_cores(smoothed(around & ~kept, gap=0, speck=margin), ~beside, 0.2)
        gone = ~kept & (~beside | dilate(others, margin))
        things, around, kept = things & gone, around & gone, kept | shadows(kept)[0]
    things, around = things | selected, around | selected
    cast, marks = shadows(around)
    replaced = dilate(around | cast, margin) | dilate(cast, 2 * margin) & ground | dilate(masks.excluded, 1)
    striking = grey(abs(view.rgb - blur(view.rgb, 4))) > _STRIKING
    spare = ~dilate(replaced | kept | masks.keep | marks | striking & ~ground | (movable > matting.SETTINGS.figure), 2)
    return Holes(things, things | cast, replaced, selected, kept, strokes & things & ~kept, spare)
