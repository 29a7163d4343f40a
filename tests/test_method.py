"""The method's pieces, each against an answer found another way."""

from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, UNet2DConditionModel
from diffusers.models.upsampling import Upsample2D
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from scipy.ndimage import gaussian_filter
from torch.nn import functional as F

from tests.conftest import PAINTING, PHOTO, QUICK, QUICK_MINI, THIN, relative_error, small
from vct.backbone import adapter, kernels
from vct.backbone.layers import Doubling
from vct.imaging.reading import read_picture
from vct.imaging.tensors import blur, to_pixels
from vct.paper.control import AttentionControl
from vct.paper.fusion import Hooks, fuse
from vct.paper.inversion import ContentPasses
from vct.paper.schedule import Schedule, move
from vct.style import palette
from vct.style.patches import DETAIL, Patches
from vct.style.reference import Reference, ReferenceAttention, read_reference
from vct.style.shortcuts import add_residual, invert_directly


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def planes(path, size=(96, 80)):
    return to_pixels(read_picture(path), size)


@given(st.integers(2, 200), st.data())
def test_a_step_is_diffusers_ddim_step_and_can_be_undone(steps, data):
    theirs = DDIMScheduler.from_pretrained(THIN / "scheduler")
    theirs.set_timesteps(steps)
    schedule = Schedule.of(theirs.alphas_cumprod, steps)
    t, a = schedule.t, schedule.a
    i, (z, e) = data.draw(st.integers(0, steps - 1)), noise(2, 1, 4, 3, 3)
    moved = move(z, e, a[i], a[i + 1])
    assert t.tolist() == theirs.timesteps.tolist()
    assert relative_error(moved, theirs.step(e, t[i], z).prev_sample) < 1e-5
    assert relative_error(move(moved, e, a[i + 1], a[i]), z) < 1e-4


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([0.4, 2, 8]))
def test_blur_is_scipys(height, width, sigma):
    x = noise(1, 2, height, width)
    radius = int(np.ceil(2.5 * sigma))
    theirs = gaussian_filter(x.numpy(), sigma, mode="nearest", radius=radius, axes=(2, 3))
    assert np.allclose(blur(x, sigma), theirs, atol=1e-5)


@given(
    st.integers(1, 3), st.integers(1, 70), st.integers(1, 300), st.sampled_from([64, 5000, 2**22])
)
def test_attention_in_blocks_is_pytorchs_forwards_and_backwards(heads, queries, keys, at_once):
    inputs = [
        noise(2, heads, n, 6, seed=k).double().requires_grad_()
        for k, n in enumerate((queries, keys, keys))
    ]
    with mock.patch.object(kernels, "SCORES_AT_ONCE", at_once):
        ours, theirs = kernels.in_blocks(*inputs), F.scaled_dot_product_attention(*inputs)
    slopes = [torch.autograd.grad(x.square().sum(), inputs) for x in (ours, theirs)]
    torch.testing.assert_close((ours, slopes[0]), (theirs, slopes[1]))


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1, -40), (300, 0)])
def test_attention_in_bfloat16_survives_extreme_scores(gain, offset):
    q, k, v = (noise(1, 2, 50, 8, seed=k) for k in range(3))
    inputs = [x.bfloat16() for x in (gain * q.abs(), k + offset, v)]
    expected = F.scaled_dot_product_attention(*(x.double() for x in inputs))
    assert (kernels.in_blocks(*inputs) - expected).abs().max() < 0.03


@given(st.integers(1, 9), st.integers(1, 9))
def test_doubling_is_diffusers_upsampler(height, width):
    stock, x = Upsample2D(3, use_conv=True, out_channels=2), noise(2, 3, height, width)
    torch.testing.assert_close(Doubling(stock.conv)(x), stock(x))


def test_a_palette_holds_colours_in_their_shares():
    pixels = torch.ones(1, 3, 8, 8)
    pixels[:, 1:, :2] = -1
    colours, counts = palette.find_palette(pixels, pixels[:, :1]).unique(dim=0, return_counts=True)
    assert (colours.tolist(), counts.tolist()) == ([[255, 0, 0], [255, 255, 255]], [64, 192])


def test_matching_brings_the_references_colours_and_leaves_its_own_alone():
    (photo, opaque), (painting, _) = planes(PHOTO), planes(PAINTING)
    colours = palette.find_palette(painting, opaque)
    matched = palette.match_colours(photo, opaque, colours)

    def gap(x):
        return (x[0].flatten(1).sort().values - painting[0].flatten(1).sort().values).abs().mean()

    assert gap(matched) < 0.15 * gap(photo)
    moved = (palette.match_colours(painting, opaque, colours) - painting).abs()
    assert moved.quantile(0.99) < 0.03  # the rest lie beyond the palette's lightest and darkest


@pytest.mark.parametrize("reuse", [0, 0.5, 1])
@torch.no_grad()
def test_with_the_empty_prompt_the_residuals_return_the_content(backbone, reuse):
    z, schedule = 0.5 * noise(1, 4, 8, 10), Schedule.of(backbone.alphas, 4)
    control = AttentionControl(backbone.layers, 4, 0, 0.9, 0)
    content = invert_directly(backbone, z, schedule, reuse, control)
    inputs = backbone, schedule, content, backbone.condition([]), control, [7.5] * 4
    corrected = fuse(*inputs, Hooks(after_step=[partial(add_residual, content, schedule)]))
    assert relative_error(corrected, z) < 1e-3 < relative_error(fuse(*inputs, Hooks()), z)


@torch.no_grad()
def test_an_adapter_merged_or_attached_predicts_what_peft_does(thin, backbone):
    learned = thin.learn(PAINTING, **QUICK, adapter_rank=2, adapter_rate=0.02).adapter
    arguments = noise(1, 4, 8, 8), torch.tensor(500), backbone.empty
    before = backbone.noise(*arguments)
    with adapter.MergedAdapter(backbone.unet, [(learned, 0.25), (learned, 0.75)]).active():
        ours = backbone.noise(*arguments)

    unet = UNet2DConditionModel.from_pretrained(THIN / "unet")
    tuned = get_peft_model(unet, LoraConfig(r=2, lora_alpha=2, target_modules=adapter.TARGETS))
    set_peft_model_state_dict(tuned, {f"base_model.model.{n}": w for n, w in learned.items()})
    assert relative_error(ours, tuned(*arguments).sample) < 1e-5 < relative_error(ours, before)
    with adapter.attached(backbone.unet, learned):
        assert relative_error(backbone.noise(*arguments), tuned(*arguments).sample) < 1e-5
    assert torch.equal(backbone.noise(*arguments), before)


@pytest.mark.parametrize("shape", [(16, 16), (8, 32), (13, 19)])
@torch.no_grad()
def test_the_same_layers_are_controlled_at_any_shape_and_no_map_is_kept(backbone, shape):
    z = noise(1, 4, *shape)
    passes = ContentPasses(backbone, Schedule.of(backbone.alphas, 20))
    kept = passes.at(10, z, AttentionControl(backbone.layers, 20, 3, 0.9, 0.2).reads(10))
    assert len(kept) == 7
    assert all(call.positions < z[0, 0].numel() for call in kept.values())


@torch.no_grad()
def test_attending_to_a_reference_changes_a_pass_unless_it_is_the_picture_itself(thin, backbone):
    settings = thin.settings(preset="instant", sharpen=1, steps=2)
    schedule = Schedule(torch.tensor([0, 0]), backbone.alphas[:3])
    z, passes, errors = backbone.encode(planes(PHOTO)[0])[0], ContentPasses(backbone, schedule), []
    for path in (PHOTO, PAINTING):
        reference = read_reference(backbone, *planes(path), schedule, invert=False)
        attention = ReferenceAttention([(reference, 1)], backbone.layers, settings)
        rule = partial(attention.attend, 0, content=passes.at(0, z, attention.reads(0)))
        e = backbone.noise(z, schedule.t[0], backbone.empty, rule)
        errors.append(relative_error(e, passes.noise[0]))
    assert errors[0] < 1e-5 < 1e-3 < errors[1]


@given(st.integers(4, 15), st.integers(4, 15))
def test_patches_that_point_at_their_own_places_give_the_references_detail(height, width):
    latent = noise(1, 3, height, width)
    keys = 1000 * torch.eye(-(-height // 2) * -(-width // 2))[None, None]
    reference = Reference(
        latent,
        torch.ones(1, 1, height, width),
        [{"layer": SimpleNamespace(k=lambda: keys, positions=keys.size(2))}],
        None,
    )
    detail = Patches(reference, 0).detail(0, {"layer": keys}, latent)
    assert relative_error(detail, latent - blur(latent, DETAIL)) < 1e-3


def test_a_second_picture_of_other_settings_reuses_the_inversion(mini):
    stages = []
    for options in ({}, {"strength": 0.3}, {"self_attention": 0.4}, {"depth": 0.5}):
        reports = []
        mini.translate(
            small(PHOTO, (71, 64)),
            PAINTING,
            progress=reports.append,
            **QUICK_MINI | {"steps": 3} | options,
        )
        stages.append("inverting" in {report.stage for report in reports})
    assert stages == [True, False, False, True]
