"""The estimate of a pixel, and the term that says where its ray ends."""

import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from tiny_runs import SCENE
from training import config_for

from nerfw_ns.fields.ending import Ending, Prices, ending_cost
from nerfw_ns.fields.estimate import EstimateSettings, occluded, place_and_sky
from nerfw_ns.fields.parts import Batch, Expectation, Hits, Occlusion, Prior, Rays, Step
from nerfw_ns.kernels.spacing import Samples
from nerfw_ns.models.nerfw import NerfwModelConfig

ONE, GREY, BLACK = torch.ones(1, 1), torch.full((1, 3), 0.5), torch.zeros(1, 3)
SURE = 7


@pytest.fixture(scope="module")
def scene():
    scene = config_for(SCENE, None, 1).pipeline.datamanager.setup().scene
    return replace(scene, distance_maps=0 * scene.distance_maps + 2, open_sky=torch.zeros_like(scene.open_sky))


def prior(movable=-SURE, sky=-SURE, ground=-SURE, known=True):
    return Prior(movable * ONE, sky * ONE, ground * ONE, 3 * ONE, torch.tensor([[known]]))


def pixel(seen=None, photo=GREY, at=2.0, opacity=1.0, layer=0.0, stray=False, ground=0.0, point=None):
    """A rising ray that should end at 2, with one sample. The render and the sky are grey, late in a run."""
    rays = Rays(BLACK, torch.tensor([[0.0, 0, 1]]), 0 * ONE[0], 9 * ONE[0], ONE[0] < 0)
    hits = Hits(None, opacity * ONE, None, Samples(None, at * ONE, ONE, None), opacity * ONE)
    occlusion = Occlusion(GREY, GREY, layer * ONE, ONE, -math.log(1 - layer) * ONE, 0.02 * ONE)
    expected = Expectation(2 * ONE[0], ONE[0], ground * ONE[0], torch.tensor([stray]), ONE[0] > 0, None)
    step = Step(rays, hits, 0 * ONE[0].long(), None, None, GREY, GREY, occlusion, torch.tensor(0.9), seen, expected)
    step = step._replace(crowding=torch.zeros(()))
    return step, Batch(photo, ONE * (not stray), torch.tensor([] if point is None else [point]), photo, photo)


def test_an_occluder_needs_its_neighbours_evidence_and_no_known_kind():
    def share(*given, **options):
        return occluded(EstimateSettings(), *pixel(*given, **options), clutter=1.5)[1].item()

    assert share(prior(), BLACK, layer=0.9) > 0.95, "It is of no known kind."
    assert share(prior(), BLACK, layer=0.05) == 0, "One pixel is missed."
    assert share(prior(SURE), GREY, layer=0.9) > 0.95 > 0.05 > share(prior(), GREY, layer=0.9), "It is a grey coat."
    assert share(prior(SURE), GREY, layer=0.05) == 0, "It is a statue."


def test_the_sky_needs_its_colour_and_a_ceiling_is_the_place():
    def beliefs(seen, photo, outdoors=False):
        place, sky = place_and_sky(EstimateSettings(), *pixel(seen, photo), torch.tensor([outdoors]))
        return pytest.approx((place.item(), sky.item()), abs=0.03)

    assert beliefs(prior(sky=SURE), GREY) == (0, 1) and beliefs(prior(), GREY, outdoors=True) == (1, 0)
    assert beliefs(prior(sky=SURE), BLACK) == (0, 0), "It may be a mast."
    for unrecognised in (None, prior(sky=SURE, known=False)):
        assert beliefs(unrecognised, GREY) == (1, 0) and beliefs(unrecognised, GREY, outdoors=True) == (0, 0.15)


def test_the_cost_by_hand():
    distances, weights = torch.tensor([[math.exp(-0.6), 1.05, math.exp(5)]]), torch.tensor([[0.1, 0.3, 0.2]])
    cost = ending_cost(distances, weights, ONE[0], 0.1 * ONE[0], Prices(*(k * ONE[0] for k in (2, 3, 5, 7))))
    assert cost.item() == pytest.approx(0.1 * 0.5 * 2 + 0.2 * 3 + 0.4 * 5 - 7 * math.log(0.41 / 1.01))


@pytest.mark.parametrize("seed", range(5))
def test_the_cost_is_never_negative_and_is_nothing_at_the_expected_end(seed):
    torch.manual_seed(seed)
    distances, weights = 0.1 + torch.rand(50, 6).cumsum(-1), torch.randn(50, 7).softmax(-1)[:, :6]
    prices, at = Prices(*torch.rand(4, 50)), torch.randint(6, (50,))
    given = (distances[range(50), at], torch.rand(50) / 10)
    assert (ending_cost(distances, weights, *given, prices) > 0).all()
    assert not ending_cost(distances, F.one_hot(at, 6).float(), *given, prices._replace(dense=0 * prices.dense)).any()


def test_what_is_known_of_a_ray_decides_where_it_should_end(scene):
    ending = Ending(NerfwModelConfig(), scene, None)

    def cost(*given, **options):
        step, batch = pixel(*given, **options)
        return ending(step, batch, batch.counts, ONE).item()

    assert cost(prior(sky=SURE), opacity=0) < 1e-4 < 0.01 < cost(prior(sky=SURE), opacity=0.5)
    assert cost(prior(), BLACK) < 0.1 * cost(prior(), BLACK, opacity=0)
    assert cost(at=1, ground=1) > 10 * cost(at=1) > 0 and cost(at=4, ground=1) > 10 * cost(at=4) > 0
    assert cost(at=1, point=1.0) == 0 < cost(at=2, point=1.0)
    assert cost(prior(sky=SURE), opacity=0, point=1.0) < 1e-4, "The feature is a gap."
    assert cost(at=1, stray=True) > 0 == cost(at=4, stray=True) == cost(opacity=0, stray=True)
    assert cost(opacity=0, stray=True, ground=1) > 0


@pytest.mark.parametrize("ground", [-SURE, SURE])
def test_strays_come_from_above_and_aim_at_what_their_pixels_show(scene, ground):
    torch.manual_seed(0)
    origins, directions, photos = torch.randn(4000, 3), F.normalize(torch.randn(4000, 3), dim=-1), torch.zeros(4000)
    seen = Prior(*(part.expand(4000, 1) for part in prior(ground=ground)))
    given = (origins, directions, photos.long(), torch.rand(4000, 4), seen)
    moved, turned, expected = Ending(NerfwModelConfig(stray_share=0.1), scene, None).aim(*given)
    stray, shown = expected.stray, origins + directions * (3 if ground > 0 else 2)
    torch.testing.assert_close(moved + turned * expected.distance[:, None], shown)
    assert 300 < stray.sum() < 500 and (moved - origins)[stray, 2].min() > 0
    assert moved[~stray].equal(origins[~stray]) and turned[~stray].equal(directions[~stray])
    assert 700 < (expected.glance != directions).any(-1).sum() < 900
    assert not Ending(NerfwModelConfig(), replace(scene, bounded=True), None).aim(*given)[2].stray.any()
