"""Our networks and kernels against the libraries' own."""

import subprocess
import sys

import pytest
import torch
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import Sequential
from torch.nn import functional as F
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from tests.conftest import PAINTING, PHOTO, THIN, relative_error
from vct.backbone import layers, winograd
from vct.backbone.clip import Clip
from vct.backbone.codecs import VaeCodec
from vct.backbone.loading import alphas_of
from vct.backbone.unet import UNet
from vct.backbone.weights import Weights
from vct.files import BUNDLED

CPU = torch.device("cpu")


def filled(build, theirs):
    """From the other's weights in half precision, as the hub has them."""
    with torch.device("meta"):
        ours = build()
    Weights(theirs.half().state_dict(), CPU, torch.float32).fill(ours)
    theirs.float().eval().requires_grad_(False)
    return ours


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 70), st.sampled_from([3, 70]))
@example(2, 9, 7, 201)  # few tiles, and filters in parts that overlap
@example(1, 23, 25, 90)  # the same with large tiles
@example(2, 61, 90, 5)  # in several strips
def test_winograd_and_its_gradient_are_pytorchs_convolution(batch, height, width, outputs):
    torch.manual_seed(height)
    x = torch.randn(batch, 66, height, width, requires_grad=True)
    weight, bias = torch.randn(outputs, 66, 3, 3).half(), torch.randn(outputs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "AT_ONCE", 30_000)  # a few tiles or outputs at a time
        ours = winograd.convolve(x, weight, bias)
        theirs = F.conv2d(x.double(), weight.double(), bias.double(), padding=1)
        slope = torch.randn(ours.shape)
        gradients = [torch.autograd.grad(y, x, slope.to(y))[0] for y in (ours, theirs)]
    assert relative_error(ours, theirs) < 1e-5 > relative_error(*gradients)


@given(st.integers(1, 2), st.integers(1, 90), st.integers(2, 90), st.sampled_from([0, 30]))
@example(2, 90, 90, 30)  # in several parts
def test_the_group_norm_and_its_gradient_keep_their_digits(batch, height, width, offset):
    torch.manual_seed(height)
    ours, x = layers.GroupNorm(3, 48), torch.randn(batch, height, width, 48) + offset
    weight, bias = (torch.nn.init.normal_(p).double() for p in ours.parameters())
    x, slope = x.movedim(3, 1).requires_grad_(), torch.randn(batch, 48, height, width)
    results = ours(x), F.group_norm(x.double(), 3, weight, bias)
    gradients = [torch.autograd.grad(y, x, slope.to(y))[0] for y in results]
    assert relative_error(*results) < 5e-6 > relative_error(*gradients)
    with torch.no_grad():
        before = x.clone()
        assert torch.equal(ours(x), results[0]) and torch.equal(x, before)


@given(st.integers(1, 3), st.integers(1, 120), st.sampled_from([1, 90, 800]), st.booleans())
def test_the_linear_layer_and_its_gradient_are_pytorchs(batch, rows, outputs, has_bias):
    torch.manual_seed(rows)
    theirs = Sequential(torch.nn.Linear(770, outputs, has_bias))
    ours = filled(lambda: Sequential(layers.Linear(770, outputs, has_bias)), theirs)
    assert (ours[0].weight.dtype == torch.float16) == (outputs == 800)
    x = torch.randn(batch, rows, 770, requires_grad=True)
    results = ours(x), theirs(x)
    slope = torch.randn(batch, rows, outputs)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, slope)[0] for y in results))


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 64), (900, 600)])
def test_a_convolution_on_few_pixels_and_its_gradient_are_pytorchs(inputs, outputs):
    torch.manual_seed(0)
    theirs = Sequential(torch.nn.Conv2d(inputs, outputs, 3, padding=1))
    ours = filled(lambda: Sequential(layers.Convolution(inputs, outputs)), theirs)
    assert ours[0].weight.dtype == torch.float16
    x, slope = torch.randn(2, inputs, 5, 4, requires_grad=True), torch.randn(2, outputs, 5, 4)
    results = ours(x), theirs.double()(x.double())
    gradients = [torch.autograd.grad(y, x, slope.to(y))[0] for y in results]
    assert relative_error(*results) < 1e-6 > relative_error(*gradients)


NARROW = {
    "block_out_channels": [16, 64],
    "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D"],
    "up_block_types": ["CrossAttnUpBlock2D", "UpBlock2D"],
    "norm_num_groups": 4,
    "cross_attention_dim": 8,
}
LAYOUTS = {
    "plain": {},
    "with no middle": {"mid_block_type": None, "layers_per_block": [1, 2]},
    "distilled": {
        "mid_block_type": "UNetMidBlock2D",
        "transformer_layers_per_block": [1, [2, 1]],
        "reverse_transformer_layers_per_block": [[1, 3, 2], 1],
    },
    "with other waves": {"flip_sin_to_cos": False, "freq_shift": 1, "time_embedding_dim": 24},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_unet_and_its_gradient_are_diffusers(layout):
    torch.manual_seed(0)
    theirs = UNet2DConditionModel(**NARROW | LAYOUTS[layout])
    ours = filled(lambda: UNet(theirs.config), theirs)
    inputs = (
        torch.randn(2, 4, 13, 18),
        torch.tensor([3, 700]),
        torch.randn(2, 5, 8).requires_grad_(),
    )
    noises = ours(*inputs), theirs(*inputs).sample
    gradients = [torch.autograd.grad(e.square().sum(), inputs[2])[0] for e in noises]
    assert relative_error(*noises) < 1e-5 and relative_error(*gradients) < 1e-4
    assert ours.up_blocks[0].resnets[0].conv1.weight.dtype == torch.float16


@torch.no_grad()
def test_the_vae_with_our_kernels_is_diffusers():
    def build():
        layers.streamline(vae := AutoencoderKL.from_config(theirs.config), CPU, torch.float32)
        return vae

    torch.manual_seed(0)
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
    }
    theirs = AutoencoderKL(block_out_channels=[64, 64], scaling_factor=1, **blocks)
    ours, x = VaeCodec(filled(build, theirs), torch.float32), torch.randn(1, 3, 52, 44)
    z = theirs.encode(x).latent_dist.mean
    assert relative_error(ours.encode(x)[0], z) < 2e-5
    assert relative_error(ours.decode(z), theirs.decode(z).sample) < 2e-5


@pytest.mark.parametrize("activation", ["quick_gelu", "gelu"])
@torch.no_grad()
def test_clip_is_transformers(activation):
    theirs = CLIPTextModel(
        CLIPTextConfig.from_pretrained(THIN / "text_encoder", hidden_act=activation)
    )
    ours, ids = filled(lambda: Clip(theirs.config.to_dict()), theirs), torch.arange(77)[None]
    expected = theirs(ids, output_hidden_states=True)
    torch.testing.assert_close(
        ours(ours.vocabulary[ids]), (expected.hidden_states[-2], expected.last_hidden_state)
    )


def test_minis_tokenizer_read_directly_is_the_librarys(mini):
    ours, theirs = (
        mini.spec.speller("tokenizer"),
        CLIPTokenizer.from_pretrained(BUNDLED / "mini/tokenizer"),
    )
    assert ours[1:] == (theirs.bos_token_id, theirs.eos_token_id, theirs.pad_token_id)
    assert ours.spell("A Painting, été") == theirs("A Painting, été").input_ids[1:-1]


@pytest.mark.parametrize(
    "schedule",
    [
        {},
        {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012},
        {"beta_schedule": "squaredcos_cap_v2"},
        {"rescale_betas_zero_snr": True},
        {"trained_betas": [0.1, 0.2, 0.4], "num_train_timesteps": 3},
    ],
)
def test_the_noise_schedule_is_diffusers(schedule):
    torch.testing.assert_close(alphas_of(schedule), DDIMScheduler(**schedule).alphas_cumprod)


@torch.no_grad()
def test_two_passes_in_one_batch_are_the_two_apart(backbone):
    def rule(call):
        return 2 * call.plain() if call.name.startswith("up_blocks") else None

    z, t = torch.randn(1, 4, 8, 8), torch.tensor(500)
    c = backbone.condition([(torch.randn(3, backbone.text.width), 1)])
    apart = backbone.noise(z, t, backbone.empty), backbone.noise(z, t, c.context, rule)
    torch.testing.assert_close(backbone.noise_pair(z, t, backbone.empty, c, rule), apart)


def test_a_run_on_mini_imports_none_of_the_slow_libraries(tmp_path):
    program = (
        "import sys; from vct.cli.main import main; assert not main(sys.argv[1:]); "
        "print({'diffusers', 'transformers', 'torch._dynamo'} & set(sys.modules))"
    )
    command = ["translate", PHOTO, f"--reference={PAINTING}", "--model=mini", "--size=64"]
    printed = subprocess.check_output(
        [sys.executable, "-c", program, *command, "-o", tmp_path / "a.png"]
    )
    assert printed.strip() == b"set()"
