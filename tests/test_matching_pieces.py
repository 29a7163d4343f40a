"""The pieces of matching parts, each against an answer found another way."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.color import rgb2lab
from torch.nn import functional as F
from transformers import Dinov2Model

from tests.conftest import CAT, PHOTO, psnr, relative_error, small
from vct.backbone.downloads import FEATURES
from vct.backbone.features import IMAGENET_MEAN, IMAGENET_STD, MIDDLE
from vct.imaging.filters import guided_filter
from vct.imaging.reading import read_picture
from vct.imaging.tensors import from_lab, to_image, to_lab, to_pixels
from vct.parts.colours import move_colours
from vct.parts.mattes import snap
from vct.parts.regions import Region
from vct.parts.sheet import Sheet
from vct.parts.smoothing import Smoother
from vct.parts.warp import fit_warp
from vct.style import grading


def uniform(*shape, seed=0):
    return 2 * torch.rand(shape, generator=torch.Generator().manual_seed(seed)) - 1


def planes(image):
    return to_pixels(read_picture(image), image.size)


@pytest.fixture(scope="module")
def runtime(lite):
    return lite.runtime(lite.settings(dtype="float32"))


@torch.no_grad()
def test_our_dino_is_the_librarys(runtime):
    pixels = planes(small(PHOTO, (126, 98)))[0]
    mean, std = (torch.tensor(x).view(3, 1, 1) for x in (IMAGENET_MEAN, IMAGENET_STD))
    model = Dinov2Model.from_pretrained(FEATURES, attn_implementation="eager")
    theirs = model(
        ((pixels + 1) / 2 - mean) / std, output_hidden_states=True, output_attentions=True
    )
    ours = runtime.dino(pixels)
    for found, states in (
        (ours.last, theirs.last_hidden_state),
        (ours.middle, theirs.hidden_states[MIDDLE]),
    ):
        assert relative_error(found.flatten(0, 1), F.normalize(states[0, 1:], dim=1)) < 1e-4
    attention = F.normalize(theirs.attentions[-1][0, :, 0, 1:], p=1, dim=1).mean(0)
    assert relative_error(ours.salience.flatten(), attention) < 1e-3


@given(st.integers(0, 999))
def test_cielab_is_scikit_images_and_can_be_undone(seed):
    pixels = uniform(1, 3, 5, 7, seed=seed)
    theirs = rgb2lab((pixels[0].numpy() + 1) / 2, channel_axis=0)
    assert np.allclose(to_lab(pixels)[0], theirs, atol=0.02)
    assert (from_lab(to_lab(pixels)) - pixels).abs().max() < 1e-3


@given(st.integers(4, 20), st.integers(4, 20), st.integers(0, 99))
def test_the_guided_filter_keeps_what_is_linear_in_its_guide(height, width, seed):
    guide = uniform(1, 3, height, width, seed=seed)
    linear = torch.einsum("oc,bchw->bohw", uniform(2, 3, seed=seed + 1), guide) + 0.3
    assert (guided_filter(linear, guide, 2, 1e-6) - linear).abs().max() < 0.01


def test_smoothing_spreads_within_an_area_and_stops_at_its_edge():
    lab, spike = torch.zeros(2, 1, 3, 10, 20)
    lab[..., 10:], spike[..., 4, 4] = 40, 100
    smooth = Smoother(lab, 1e5)(spike)
    assert torch.allclose(smooth[..., :10], torch.tensor(1.0), atol=0.01)
    assert smooth[..., 10:].abs().max() < 0.01


def test_a_coarse_region_snaps_to_the_pictures_edge():
    y, x = torch.meshgrid(*[torch.arange(128.0)] * 2, indexing="ij")
    disc = (torch.hypot(y - 60, x - 70) < 41).float()[None, None]
    pixels = disc * torch.tensor([0.8, -0.5, 0]).view(1, 3, 1, 1) + 0.05 * uniform(1, 3, 128, 128)
    coarse = (F.avg_pool2d(disc, 16) > 0.4).float()
    wrong = [
        (m > 0.5) != disc
        for m in (
            snap(torch.cat([coarse, 1 - coarse], 1), pixels)[:, :1],
            F.interpolate(coarse, 128),
        )
    ]
    assert wrong[0].sum() < 0.1 * wrong[1].sum()


def test_each_region_takes_its_own_targets_colours():
    left = (torch.arange(32) < 16).float().expand(1, 1, 32, 32)
    lab = 30 + 40 * left + 3 * uniform(1, 3, 32, 32)
    theirs = torch.tensor([60.0, 20, -30]).view(1, 3, 1, 1).where(left > 0, 10) + uniform(
        1, 3, 32, 32
    )
    regions = [Region(left, 1 - left), Region(1 - left, left)]
    moved = lab + move_colours(
        lab, torch.ones_like(left), theirs, regions, 2, sky=torch.zeros_like(left)
    )
    assert (moved - theirs.flip(3)).mean(2).abs().max() < 1.5


@given(st.floats(-0.7, 0.7), st.floats(0.6, 1.6))
def test_a_sheet_finds_a_turn_from_a_few_of_its_points(angle, scale):
    here = 16 * torch.complex(*torch.meshgrid(*[torch.arange(8.0)] * 2, indexing="xy"))
    turn, trust = torch.polar(torch.tensor(scale), torch.tensor(angle)), torch.zeros(64)
    trust[[3, 30, 57]], truth = 10, turn * here.flatten() + (5 + 9j)
    sheet = Sheet(here, torch.ones(64), torch.zeros(64), torch.tensor(scale))
    assert (sheet.fit(truth * (trust > 0), trust, 1) - truth).abs().max() < 1
    assert (sheet.turns - turn).abs().max() < 0.02


@torch.no_grad()
def test_the_warp_finds_where_a_picture_was_moved_to(runtime):
    cat = Image.open(CAT).crop((60, 0, 360, 300))
    moved = cat.convert("L").convert("RGB").rotate(15, Image.Resampling.BICUBIC, translate=(14, 0))
    ours, theirs = (runtime.sight(*planes(image)) for image in (cat, moved))
    truth = (ours.centres - (150 + 150j)) * np.exp(-1j * np.radians(15)) + (164 + 150j)
    misses = (fit_warp(ours, theirs).places - truth).abs()[ours.face > 0.1]
    assert misses.median() < 5  # half a token


@pytest.mark.parametrize("size", [(300, 200), (31, 17), (1, 1)])
def test_a_grade_found_small_applies_at_any_size_strip_by_strip(size, monkeypatch):
    def warmer(pixels):
        return 0.8 * pixels + torch.tensor([0.15, 0, -0.1]).view(1, 3, 1, 1)

    monkeypatch.setattr(grading, "STRIP_PIXELS", 7000)
    seen, image = planes(small(PHOTO))[0], small(PHOTO, size)
    graded, pixels = (
        (grade := grading.Grade.fitted(seen, warmer(seen))).apply(image),
        planes(image)[0],
    )
    assert psnr(graded, to_image(pixels + grade.change(pixels))) > 60
    assert psnr(graded, to_image(warmer(pixels))) > (38 if size[0] > 96 else 22)
