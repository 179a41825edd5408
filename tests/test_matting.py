"""What is taken out of a photo: occluders, their shadows, and what strokes select."""

import cv2
import numpy as np
import pytest
import torch
from made_views import FIGURE, ONES, POST, KnownThings, mask_of, view, wall
from PIL import Image

from nerfw_ns.plates.evidence import weigh_evidence
from nerfw_ns.plates.filters import dilate
from nerfw_ns.plates.holes import find_holes
from nerfw_ns.plates.matting import find_occluders
from nerfw_ns.plates.outlines import Outliner
from nerfw_ns.plates.recognition import USUAL, assume, recognise
from nerfw_ns.plates.records import Evidence, Masks
from nerfw_ns.plates.shadows import find_shadows
from nerfw_ns.plates.strokes import select
from nerfw_ns.pretrained.recogniser import load_recogniser
from nerfw_ns.pretrained.sam import load_sam

NOTHING = mask_of()


def occluders(target, sources, movable=USUAL * ONES, things=()):
    return find_occluders(target.rgb, weigh_evidence(target, sources), movable, KnownThings(*things)).things


def test_a_figure_is_found_but_a_post_that_other_photos_show_is_not():
    target, sources, _ = view()
    found = occluders(target, sources)
    assert found[FIGURE].mean() > 0.99 and found.sum() < 1.6 * found[FIGURE].size and not found[POST].any()


def test_a_recognised_figure_goes_whole_and_a_statue_stays():
    target, sources, place = view()
    coat, statue = np.s_[60:85, 30:44], np.s_[30:80, 70:100]
    target.rgb[coat] = place[coat][::-1]
    found = occluders(target, sources, np.where(mask_of(FIGURE, statue), np.float32(7), -7))
    assert found[FIGURE].mean() > 0.99 and not found[statue].any()
    assert not occluders(target, sources)[coat].all()


@pytest.mark.parametrize(("rows", "likeness", "goes"), [(40, 0, True), (12, 0, False), (50, 0.8, False)])
def test_an_outlined_thing_goes_whole_or_stays_whole(rows, likeness, goes):
    thing, doubted = mask_of(FIGURE), mask_of(np.s_[50 : 50 + rows, 30:44])
    evidence = Evidence(np.where(doubted, np.float32(5), -4), likeness * ONES)
    found = find_occluders(wall(), evidence, USUAL * ONES, KnownThings(thing)).things
    assert np.array_equal(found, thing & goes)


def test_a_shadow_and_a_reflection_go_with_their_owner_and_other_marks_stay():
    ground, figure = mask_of(np.s_[60:]), mask_of(np.s_[50:80, 30:44])
    shadow, reflection, drain = np.s_[76:82, 44:80], np.s_[80:100, 32:42], np.s_[100:110, 120:150]
    render = 0.5 + 0.2 * (wall() - 0.5)
    photo = render * np.where(mask_of(shadow, drain), np.float32(0.6), 1)
    photo[reflection] = (0.9, 0.4, 0.3)
    cast, marks = find_shadows(photo, render, figure, ground, ONES > 0)
    assert cast[shadow].mean() > 0.95 and cast[reflection].mean() > 0.95
    assert not (cast & ~dilate(mask_of(shadow, reflection), 5)).any() and marks[drain].all()
    assert not find_shadows(photo, photo, figure, ground, NOTHING)[0].any()
    assert find_shadows(photo, photo, figure, ground, ONES > 0)[0][shadow].mean() > 0.95  # The field has learnt it.


def stroke(start, end, shape=NOTHING.shape, width=5):
    return cv2.line(np.zeros(shape, np.uint8), start, end, 1, width) > 0


def test_a_stroke_selects_its_thing_and_other_masks_select_nothing():
    photo, person, coat = view()[0].rgb, mask_of(FIGURE), mask_of(np.s_[60:85, 30:44])
    outliner = KnownThings(coat, person, ONES > 0)
    for rough in (stroke((36, 63), (38, 82)), stroke((37, 70), (37, 70), width=7)):
        assert np.array_equal(select(rough, photo, outliner, NOTHING, NOTHING).things, dilate(person, 1))
        assert np.array_equal(select(rough, photo, KnownThings(), person, NOTHING).things, dilate(person, 1))
        assert not select(rough, photo, outliner, NOTHING, person).things.any()
    for exact in (person, coat, mask_of(np.s_[65:75, 32:42]), stroke((70, 20), (100, 30))):
        assert not select(exact, photo, outliner, NOTHING, NOTHING).things.any()


def test_a_stroke_keeps_a_figure_whole_and_leaves_no_halo():
    target, sources, _ = view()
    other = np.s_[40:90, 80:94]
    target.rgb[other] = (0.8, 0.1, 0.1)
    masks, outliner = Masks(NOTHING, stroke((36, 60), (38, 80)), NOTHING), KnownThings(mask_of(FIGURE), mask_of(other))
    holes = find_holes(target, assume(ONES), weigh_evidence(target, sources), NOTHING, masks, outliner)
    assert holes.kept[FIGURE].all() and holes.things[other].all() and not holes.replaced[:, :70].any()
    assert not holes.cut.any()


def test_a_stroke_that_strays_onto_a_neighbour_is_noticed():
    (target, sources, _), other = view(), np.s_[40:100, 44:60]
    target.rgb[other] = (0.8, 0.1, 0.1)
    masks, outliner = Masks(NOTHING, stroke((33, 55), (48, 90)), NOTHING), KnownThings(mask_of(FIGURE), mask_of(other))
    holes = find_holes(target, assume(ONES), weigh_evidence(target, sources), NOTHING, masks, outliner)
    assert holes.kept[FIGURE].all() and holes.cut[other].any()


def test_real_people_are_recognised_far_off_and_selected_by_a_stroke(real_data, dino_weights, sam_weights):
    file = real_data / "full-size/brandenburg/dense/images/28994406_237106784.jpg"
    rgb, cpu = np.array(Image.open(file)) / np.float32(255), torch.device("cpu")
    seen, sam = recognise(load_recogniser(cpu), rgb), load_sam(cpu)
    assert seen.movable[575:590, 232:238].min() > 0 > seen.movable[300:500, 300:800].max()  # Somebody 35 px tall.
    torso = stroke((115, 560), (125, 620), seen.movable.shape, 7)
    man = select(torso, rgb, Outliner(lambda: sam, rgb), seen.movable > 0, seen.ground > 0).things
    rows, columns, _ = man.nonzero()
    assert abs(np.array([rows.min(), rows.max(), columns.min(), columns.max()]) - (523, 780, 70, 165)).max() < 12
