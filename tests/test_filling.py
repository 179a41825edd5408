"""What is put in a photo's holes, and what is said of it."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from made_views import FIGURE, HEIGHT, NO_GROUND, ONES, WIDTH, mask_of, source_of, target_of, view, wall

from nerfw_ns.plates import compositing
from nerfw_ns.plates.filling import fill
from nerfw_ns.plates.filters import as_bytes, blur, dilate, pixel_uv, resize
from nerfw_ns.plates.quilting import slid
from nerfw_ns.plates.records import Ground, Holes, Masks, Recognised
from nerfw_ns.plates.review import review_filling, review_people
from nerfw_ns.plates.surfaces import find_ground, with_level_ground, without_ghosts

HOLE, NOTHING = dilate(mask_of(FIGURE), 2), mask_of()
PAVING = Ground(ONES > 0, np.array([0, 1, 40.0]))


def filled(target, sources, ground=NO_GROUND, zoom=1, find_people=lambda _: NOTHING):
    return fill(target, sources, HOLE, ground, ~dilate(HOLE, 2), zoom, find_people)


def redness(rgb):
    return rgb[..., :1] - rgb[..., 1:2]


def test_what_was_seen_is_the_place_and_the_rest_is_marked_and_has_the_photos_texture():
    target, sources, place = view(visible=np.s_[:80])
    filling, seen, hidden = filled(target, sources), np.s_[50:72, 30:44], np.s_[86:100, 30:44]
    assert abs(filling.rgb - place)[seen].mean() < 0.6 * abs(target.render - place)[seen].mean()
    assert filling.unseen[hidden].all() and not filling.unseen[seen].any() and not filling.unseen[~HOLE].any()
    assert np.array_equal((filling.origins != pixel_uv((WIDTH, HEIGHT))).any(-1), filling.unseen[..., 0])
    assert 0.6 < filling.rgb[hidden][..., 0].std() / place[hidden][..., 0].std() < 1.3
    assert np.array_equal(filling.rgb[~HOLE[..., 0]], target.rgb[~HOLE[..., 0]])


@pytest.mark.parametrize("known", [True, False])
def test_nothing_is_taken_from_another_photos_crowd(known):
    target, _, place = view()
    crowd = mask_of(np.s_[60:90, 32:42])
    source = source_of(place + np.float32([0.12, -0.06, 0]) * crowd)
    assert redness(filled(target, [source]).rgb)[crowd].mean() > 0.16
    if known:
        filling = filled(target, [source._replace(transient=dilate(crowd, 2) * ONES)])
    else:
        filling = filled(target, [source], find_people=lambda rgb: redness(rgb) > 0.16)
    assert redness(filling.rgb)[crowd].mean() < 0.12 and filling.unseen[crowd].mean() > 0.9


@pytest.mark.parametrize(("stretch", "zoom", "used"), [(1, 1, True), (2.5, 1, False), (1, 3, False)])
def test_no_coarse_view_is_stretched_over_the_ground(stretch, zoom, used):
    target, _, place = view()
    assert filled(target, [source_of(place, stretch=stretch * ONES)], PAVING, zoom).unseen[FIGURE].mean() == (not used)


def test_paving_from_a_blurred_view_gets_the_photos_texture():
    place = wall()
    rgb = filled(target_of(place, blur(place, 3)), [source_of(blur(place, 2))], PAVING).rgb
    ours, theirs = ((one - blur(one, 2))[FIGURE].std() for one in (rgb, place))
    assert 0.7 < ours / theirs < 1.2


def test_a_figure_that_the_field_has_painted_on_the_ground_stays_out_of_the_fill():
    place = wall()
    painted = np.where(mask_of(FIGURE), np.float32(0.1), place)
    filling = filled(target_of(painted, blur(painted, 2)), [source_of(place)], PAVING)
    assert not filling.unseen.any() and abs(filling.rgb - place)[FIGURE].mean() < 0.03


@pytest.mark.parametrize("seed", range(5))
def test_sliding_is_a_move_along_the_plane(seed):
    random = np.random.default_rng(seed)
    line, points = random.normal([0, 1, 60], [0.1, 0.1, 5]), random.uniform(0, 100, (20, 2))
    (moved,) = slid(points, points[:1], points[:1] + random.uniform(0, 20, 2), line)

    def in_space(pixels):
        rays = np.column_stack([pixels, np.ones(len(pixels))])
        return rays / (rays @ line)[:, None]

    steps = in_space(moved) - in_space(points)
    assert np.allclose(steps, steps[0], atol=1e-5) and abs(steps[0] @ line) < 1e-5 < np.linalg.norm(steps[0])


def test_the_ground_is_found_under_a_wall_although_some_of_it_is_mistaken():
    depth = np.minimum(100 / PAVING.nearness, 1)
    ground = find_ground(depth, mask_of(np.s_[45:]))
    assert ground.where[62:].all() and not ground.where[:50].any()
    assert np.allclose(100 * ground.nearness[60:], PAVING.nearness[60:], rtol=0.03)


def test_the_ground_loses_its_bumps_and_keeps_its_slope():
    rays = np.dstack([pixel_uv((WIDTH, HEIGHT)) - 0.5, ONES])
    points, bumps = 100 * rays / PAVING.nearness, 1 + 0.3 * (wall()[..., :1] - 0.55)
    levelled = with_level_ground(view()[0]._replace(points=points * bumps), PAVING, np.zeros(3)).points
    assert (levelled[..., 2] / points[..., 2])[40:80, 55:105].std() < 0.3 * bumps.std()


def test_a_figure_that_the_field_has_learnt_before_the_sky_is_no_surface():
    photo = np.where(mask_of(FIGURE), np.float32(0.1), np.float32([0.8, 0.8, 0.9]))
    haunted = target_of(photo, photo)._replace(opacity=mask_of(FIGURE, np.s_[115:]) * ONES)
    cured = without_ghosts(haunted, HOLE, HOLE, NOTHING, np.zeros(3, np.float32))
    assert cured.render[FIGURE].min() > 0.7 and not cured.opacity[FIGURE].any() and cured.opacity[115:].all()


@pytest.mark.parametrize("seen", [True, False])
def test_a_large_photo_gets_detail_at_its_own_size_in_any_tiles(monkeypatch, seen):
    place, figure = wall(4), np.s_[202:398, 122:174]
    original, small = as_bytes(np.dstack([place, np.ones(place.shape[:2])])), resize(place, (WIDTH, HEIGHT))
    pixels, sources, none = original.copy(), [source_of(small)] * seen, original[..., 0] < 0
    pixels[figure] = (20, 40, 100, 255)
    filling = filled(target_of(resize(pixels[..., :3], (WIDTH, HEIGHT)) / np.float32(255), small), sources)
    matte = compositing.matte_of(Holes(mask_of(FIGURE), mask_of(FIGURE), HOLE, *[NOTHING] * 4), none, none)
    assert (matte[figure] == 255).all() and (matte > 127).mean() < 0.04 < (matte > 0).mean() < 0.07
    for tile in (1024, 128):
        monkeypatch.setattr(compositing, "_TILE", tile)
        cleaned = compositing.composite(pixels, matte, filling, sources, lambda *_: original)
        assert np.array_equal(cleaned[matte == 0], pixels[..., :3][matte == 0])
        ours, theirs = ((rgb - blur(rgb, 1.5))[figure].std() for rgb in (cleaned / 255, place))
        assert 0.8 < ours / theirs < 1.25
        assert (abs(cleaned / 255 - place)[figure].mean() < 0.35 * abs(place - place.mean((0, 1))).mean()) == seen


def retouch_of(target, movable=-7 * ONES, replaced=HOLE, zoom=1, cut=NOTHING):
    holes = Holes(replaced, replaced, replaced, NOTHING, NOTHING, cut, NOTHING)
    recognised = Recognised(movable, -ONES, np.where(mask_of(np.s_[100:]), ONES, -1))
    return SimpleNamespace(view=target, recognised=recognised, holes=holes, ground=NO_GROUND, rows=np.s_[:], zoom=zoom)


def test_the_review_names_what_is_made_up_soft_or_not_removed():
    target, sources, place = view()

    def said(target, sources, remove=NOTHING, zoom=1):
        masks = Masks(remove, NOTHING, remove)
        return " ".join(review_filling(retouch_of(target, zoom=zoom), filled(target, sources), sources, masks))

    assert not said(target, sources) and not said(target, sources, remove=HOLE)
    assert "5.0% of it is made up" in said(target, [])
    assert "soft" in said(target, sources, zoom=4)
    assert "still there" in said(target._replace(rgb=place), sources, remove=HOLE)
    place[FIGURE] = 0.3
    assert "still there" in said(target_of(place, place), [source_of(place)], remove=mask_of(np.s_[70:80, 35:39]))


def test_the_review_names_who_is_left_but_no_statue_and_nobody_who_was_kept():
    def said(person, keep=NOTHING, **changes):
        retouch = retouch_of(view()[0], np.where(person, 5 * ONES, -7), **{"replaced": NOTHING} | changes)
        return " ".join(
            review_people(retouch, lambda *_: torch.full((3, 4, 4), -7.0), wall(), Masks(NOTHING, keep, NOTHING))
        )

    assert "is left 23% across and 62% down" in said(mask_of(FIGURE))
    assert not said(mask_of(FIGURE), keep=mask_of(FIGURE)) and not said(mask_of(FIGURE), replaced=mask_of(FIGURE))
    assert not said(mask_of(np.s_[10:25, 70:80]))
    assert "may be real" in said(NOTHING, replaced=HOLE) and not said(NOTHING, keep=HOLE, replaced=HOLE)
    assert "keeps a piece" in said(NOTHING, cut=HOLE)
