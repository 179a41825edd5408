"""The optimiser of the small networks on a CPU."""

import copy

import pytest
import torch
from training import ns_train

from nerfw_ns.engine.schedule import FusedAdamConfig


def descend(weights, steps, soap, state=None):
    """Fit a linear layer to inputs that are strongly correlated. Returns the loss and the optimiser's state."""
    random = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(16, 16, generator=random)).Q
    inputs = torch.randn(256, 16, generator=random) * torch.logspace(0, -2, 16) @ turn
    wanted = inputs @ torch.randn(16, 8, generator=random)
    optimizer = FusedAdamConfig(soap=soap, eps=1e-15).setup([weights])
    if state is not None:
        optimizer.load_state_dict(optimizer.state_dict() | {"state": copy.deepcopy(state)})
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / steps)
        optimizer.zero_grad()
        errors = (inputs @ weights.view(16, 8) - wanted).square()
        errors[torch.randint(256, (32,), generator=random)].mean().backward()
        optimizer.step()
    return errors.mean().item(), optimizer.state_dict()["state"]


def zeros(*shape):
    return torch.zeros(shape, requires_grad=True)


def test_it_sees_through_correlated_inputs_sooner_than_adam():
    assert descend(zeros(16, 8), 600, soap=True)[0] < 0.1 * descend(zeros(16, 8), 600, soap=False)[0]


def test_it_is_adam_for_a_vector():
    ours, adams = zeros(128), zeros(128)
    descend(ours, 10, soap=True)
    descend(adams, 10, soap=False)
    torch.testing.assert_close(ours, adams, atol=1e-4, rtol=0)


@pytest.mark.parametrize("first", [True, False])
def test_a_run_goes_on_with_the_other_optimiser(first):
    weights = zeros(16, 8)
    before, state = descend(weights, 50, soap=first)
    assert descend(weights, 30, soap=not first, state=state)[0] < 0.7 * before


def test_it_is_refused_beside_touched_only(demo_scene, tmp_path):
    flags = ("--optimizers.networks.optimizer.touched-only", True, "--optimizers.networks.optimizer.soap", True)
    with pytest.raises(SystemExit, match="soap and touched-only are both on"):
        ns_train("nerfw", "--data", demo_scene, "--output-dir", tmp_path, *flags)
