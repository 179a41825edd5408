import pytest
import torch

from nerfw_ns.fields.matte import occluder_matte


def wall(height, width):
    """A striped render, and a photo of it that is one pixel off and in other light."""
    stripes = 0.4 + 0.2 * (torch.arange(width) * 12 // width % 2)
    render = stripes[None, :, None].expand(height, width, 3)
    photo = render.roll(1, 1) * torch.linspace(1.15, 0.85, height)[:, None, None]
    pixels = torch.cat([photo * 255, torch.full((height, width, 1), 255)], -1).byte()
    return {"rgb": render, "accumulation": torch.ones(height, width, 1)}, pixels


@pytest.mark.parametrize("zoom", [1, 5])
def test_a_small_figure_is_found_but_light_and_misalignment_are_not(zoom):
    outputs, pixels = wall(120 * zoom, 160 * zoom)
    assert occluder_matte(outputs, pixels).max() == 0
    figure = (slice(90 * zoom, 102 * zoom), slice(50 * zoom, 54 * zoom))
    pixels[figure] = torch.tensor([150, 20, 30, 255], dtype=torch.uint8)
    matte = occluder_matte(outputs, pixels)
    assert matte[figure].min() > 0.9 and (matte > 0).float().mean() < 0.02


def test_the_transient_field_and_the_mask_count_where_colours_agree():
    outputs, pixels = wall(120, 160)
    outputs["transient_alpha"] = torch.zeros(120, 160, 1)
    outputs["transient_alpha"][10:20, 10:20], pixels[80:90, 80:90, 3] = 0.8, 0
    matte = occluder_matte(outputs, pixels)
    assert matte[10:20, 10:20].min() == 1 and matte[80:90, 80:90].min() == 1 and matte[30:70].max() == 0
