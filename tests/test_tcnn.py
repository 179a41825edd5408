"""The wiring to tinycudann, against a stand-in written from its rules. The real library needs a GPU."""

import sys
from itertools import product
from types import SimpleNamespace

import kernel_cases
import numpy as np
import pytest
import torch
from torch import nn

from nerfw_ns.errors import InputError
from nerfw_ns.fields.hash_grid import HashGrid
from nerfw_ns.kernels import select
from nerfw_ns.kernels.check import verify
from nerfw_ns.kernels.layout import GridLayout
from nerfw_ns.kernels.reference import TorchBackend
from nerfw_ns.kernels.tcnn import TcnnBackend

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)


class Encoding(nn.Module):
    """Owns flat `params`, and works out its own levels from the configuration."""

    ALIGNMENT, NUDGE = 8, 0.0

    def __init__(self, n_input_dims, encoding_config, seed=1337, dtype=None):
        super().__init__()
        config = SimpleNamespace(**encoding_config)
        assert (n_input_dims, config.otype, dtype) == (3, "HashGrid", torch.float32)
        self.features, self.levels, first = config.n_features_per_level, [], 0
        for level in range(config.n_levels):
            exponent = np.float32(level) * np.log2(np.float32(config.per_level_scale))
            scale = float(np.exp2(exponent) * np.float32(config.base_resolution) - np.float32(1))
            side = int(np.ceil(scale + self.NUDGE * level)) + 1
            size = min(-(-(side**3) // self.ALIGNMENT) * self.ALIGNMENT, 2**config.log2_hashmap_size)
            self.levels.append((scale, side, first, size))
            first += size
        self.params = nn.Parameter(torch.zeros(first * self.features))

    def forward(self, x):
        assert len(x)
        entries, columns = self.params.view(-1, self.features), []
        for scale, side, first, size in self.levels:
            cell, total = (x * scale + 0.5).floor(), 0
            for corner in product((0, 1), repeat=3):
                i, j, k = (cell.long() + torch.tensor(corner)).T
                index = i + side * j + side * side * k if side**3 <= size else i ^ j * 2654435761 ^ k * 805459861
                within = x * scale + 0.5 - cell
                weight = torch.where(torch.tensor(corner) == 1, within, 1 - within).prod(1, keepdim=True)
                total = total + weight * entries[first + index % 2**32 % size]
            columns.append(total)
        return NeedsContiguousGradient.apply(torch.cat(columns, 1))


class NeedsContiguousGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, value):
        return value.clone()

    @staticmethod
    def backward(ctx, gradient):
        assert gradient.is_contiguous()
        return gradient


class Rest(TorchBackend):
    def __init__(self):
        self.layouts = []

    def encode(self, positions, table, layout):
        self.layouts.append(layout)
        return super().encode(positions, table, layout)


def library(**changes):
    return SimpleNamespace(Encoding=type("Encoding", (Encoding,), changes))


@pytest.mark.parametrize("features", [2, 4])
def test_values_and_gradients_come_from_the_shared_table(features):
    rest = Rest()
    kernel_cases.check_encode(TcnnBackend(library(), rest), features)
    assert not rest.layouts


def test_one_backend_serves_a_models_two_grids():
    torch.manual_seed(0)
    grids, rest = [HashGrid(12, 4, 16, 4096, 12), HashGrid(3, 4, 56, 672, 13)], Rest()
    backend, positions = TcnnBackend(library(), rest), torch.rand(50, 3)
    for grid in (*grids, grids[0]):
        encoded = backend.encode(positions, grid.table, grid.layout)
        torch.testing.assert_close(
            encoded, TorchBackend().encode(positions, grid.table, grid.layout), rtol=0, atol=1e-9
        )
        by_columns = torch.ones(encoded[0].numel(), 50).T.view(encoded.shape)
        assert torch.autograd.grad(encoded, grid.table, by_columns)[0].sum() == pytest.approx(encoded.numel())
    assert not rest.layouts
    assert backend.encode(positions[:0], grid.table, grid.layout).shape == (0, 12, 4)


@pytest.mark.parametrize(("log2_entries", "problem"), [(10, "has 3648 parameters where 3200"), (9, "other entries")])
def test_a_grid_that_it_rounds_differently_goes_to_the_other_backend(log2_entries, problem, capsys):
    """The second level has 8 points a side here and 9 there. With 2⁹ entries, both have the same count."""
    backend = TcnnBackend(library(NUDGE=1e-3), rest := Rest())
    verify(backend, CPU)
    layout = GridLayout.build(levels=3, features=2, base_resolution=4, growth=2.0, log2_entries=log2_entries)
    for _ in range(2):
        backend.encode(torch.rand(5, 3), torch.rand(layout.num_parameters), layout)
    assert rest.layouts == [layout, layout]
    (line,) = capsys.readouterr().err.splitlines()
    assert problem in line


@pytest.fixture
def without_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "nerfw_ns.kernels.triton_gpu.backend", None)
    monkeypatch.setattr(select, "verify", lambda backend, device, sizes: verify(backend, CPU))
    select.select_backend.cache_clear()
    yield
    select.select_backend.cache_clear()


def test_auto_takes_it_where_triton_does_not_work(without_triton, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tinycudann", library())
    assert select.select_backend("auto", CUDA).name == "tcnn"
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_a_library_with_another_layout_is_refused(without_triton, monkeypatch):
    monkeypatch.setitem(sys.modules, "tinycudann", library(ALIGNMENT=1))
    with pytest.raises(InputError, match=r"has \d+ parameters where \d+ are expected"):
        select.select_backend("tcnn", CUDA)
