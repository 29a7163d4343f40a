"""The critic's textures, and polishing by them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.conftest import PAINTING, PHOTO, QUICK, psnr, relative_error, small
from vct import VctError
from vct.evaluation.patterns import ProceduralStyle, restyled
from vct.style.descent import descend
from vct.style.texture import Regions, shares_of, texture_of


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 6), st.booleans())
def test_moments_and_their_gradient_are_the_definitions(height, width, channels, even):
    rng = torch.Generator().manual_seed(height)
    features = torch.randn(1, channels, height, width, generator=rng).requires_grad_()
    weight = torch.rand(1, 1, height, width, generator=rng) * (not even) + 1
    slope = torch.randn(channels + 1, channels + 1, generator=rng)
    extended = torch.cat([features, torch.ones_like(weight)], 1)
    theirs = torch.einsum("bihw,bjhw->ij", extended * weight, extended) / weight.sum()
    (ours,) = texture_of([features], [weight.view(-1, 1) / weight.sum()])
    gradients = [torch.autograd.grad(x, features, slope) for x in (ours, theirs)]
    torch.testing.assert_close((ours, gradients[0]), (theirs, gradients[1]))


@given(st.integers(2, 20), st.integers(1, 20), st.integers(1, 4))
def test_regions_read_together_have_the_textures_that_each_has_alone(height, width, count):
    torch.manual_seed(height)
    weights = list((torch.rand(count, 1, 1, height, width) > 0.5) * 1.0)
    weights[0][..., 0, :] = 0.5
    for weight in weights:
        weight[..., 1, 0] = 1
    grids = [(-(-(height + 16) // 2**k), -(-(width + 16) // 2**k)) for k in range(4)]
    features = [torch.randn(1, 3, *grid, requires_grad=True) for grid in grids]
    alone = [texture_of(features, shares_of(weight)) for weight in weights]
    both = [
        torch.stack(list(map(torch.stack, x))) for x in (Regions(weights).textures(features), alone)
    ]
    gradients = [torch.autograd.grad(x.square().sum(), features) for x in both]
    assert relative_error(*both) < 0.01 > max(map(relative_error, *gradients))


def test_descent_finds_a_minimum_and_survives_a_cliff():
    goal = torch.linspace(1, 2, 6)
    *_, found = descend(lambda x: (x - goal).square().mean(), goal, 10, 0.1)
    torch.testing.assert_close(found, goal)
    *_, found = descend(lambda x: (1 - x).sqrt().mean(), goal, 30, 0.1)
    assert found.isfinite().all() and found.max() <= 1


def test_a_stride_bounds_each_step_and_the_minimum_is_still_found():
    goal = torch.linspace(1, 2, 6)
    path = torch.stack(
        list(descend(lambda x: (x - goal).square().mean(), goal, 14, 0.1, stride=0.2))
    )
    assert path.diff(dim=0).square().mean(1).sqrt().max() == pytest.approx(0.2)
    torch.testing.assert_close(path[-1], goal)


def strongest_wave(image):
    """The spacing in pixels and the direction of the strongest fine stripes."""
    grey = np.asarray(image.convert("L"), float)
    y, x = np.meshgrid(*map(np.fft.fftfreq, grey.shape), indexing="ij")
    peak = (np.abs(np.fft.fft2(grey)) * (np.hypot(y, x) > 1 / 20)).argmax()
    return 1 / np.hypot(y, x).flat[peak], np.arctan2(y, x).flat[peak]


@pytest.mark.parametrize("seed", [1, 5])
def test_the_direction_and_spacing_of_hatching_arrive(mini, seed):
    style = ProceduralStyle.draw(seed, "hatching")
    reference = restyled(style, PHOTO.with_name("coffee.jpg")).crop((200, 100, 392, 292))
    result = mini.translate(small(PHOTO, (192, 192)), reference, size=192)
    spacing, angle = strongest_wave(result.image)
    assert spacing == pytest.approx(style.spacing, rel=0.1)
    assert abs(np.sin(angle - style.angle)) < 0.1


def test_polishing_serves_any_model_and_changes_light_and_dark_only(thin):
    options = QUICK | {"preset": "instant", "learn_steps": 0}
    plain, polished = (
        thin.translate(small(PHOTO, (64, 64)), PAINTING, polish=n, **options).image for n in (0, 8)
    )
    ours, theirs = (np.asarray(x.convert("YCbCr"), float) for x in (plain, polished))
    y, cb, cr = np.median(np.abs(ours - theirs), (0, 1))
    assert max(cb, cr) <= 1 < y
    with pytest.raises(VctError, match="polish needs the reference"):
        thin.translate(small(PHOTO), concept=thin.learn(PAINTING, **QUICK), polish=8)


def test_a_blank_reference_smooths_and_nothing_worse(mini):
    grey = Image.new("RGB", (64, 64), "grey")
    assert (
        psnr(mini.translate(small(PHOTO, (64, 64)), grey, **QUICK | {"learn_steps": 1}).image, grey)
        > 30
    )
