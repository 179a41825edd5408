"""The share of a look's light that reaches the field."""

import pytest
import torch

from nerfw_ns.engine.runs import open_run
from nerfw_ns.fields.relighting import LightShare


@pytest.mark.parametrize(("step", "taught"), [(0, [0, 0, 0]), (150, [0, 0, 2])])
def test_only_wide_rays_teach_the_share_and_pay_for_it(step, taught):
    share, look = LightShare(20, size=1, price=4, enabled=True), torch.full((3, 2), 2.0)
    share.value.data.fill_(0.75)
    (light, shared), term = share.in_training(look + 0.5, look, torch.tensor([1.0, 3.0, 8.0]), torch.ones(3), step)
    assert light.tolist() == [[2.5]] * 3 and shared.tolist() == [[0.75 * 2 + 0.5]] * 3
    assert term.item() == pytest.approx(1 if any(taught) else 0)
    assert [torch.autograd.grad(one, share.value, retain_graph=True)[0].item() for one in shared] == taught


def test_a_place_in_changing_light_keeps_its_share_and_without_one_looks_leave_the_field_alone(demo_run):
    model = open_run(demo_run).model
    assert model.light_share.value.item() > 0.25
    model.response = model.background = None
    rays = model.scene.camera(0).generate_rays(0, keep_shape=True)
    for share, alike in ((1, False), (0, True)):
        model.light_share.value.data.fill_(share)
        assert torch.equal(*(model.render(rays, model.looks.of(photo))["rgb"] for photo in (1, 2))) == alike
