"""A LoRA gives the model that its own library merges, in each way that such files are written."""

import copy

import pytest
import torch
from diffusers import StableDiffusionPipeline
from peft import LoHaConfig, LoKrConfig, LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file, save_file

import vct
from tests.conftest import THIN, relative_error
from tests.families import make_pipeline, save_single_file
from vct.layer_names import original_names

TARGETS = ["to_q", "to_out.0", "conv1", "proj_in", "ff.net.0.proj"]
ATTENTION = "mid_block.attentions.0.transformer_blocks.0.attn1"


@pytest.fixture(scope="module")
def pipeline():
    return StableDiffusionPipeline.from_pretrained(THIN)


def tuned(network, config):
    torch.manual_seed(0)
    wrapped = get_peft_model(copy.deepcopy(network), config)
    for weight in wrapped.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    return wrapped


def merged_by_vct(file, share=1):
    translator = vct.load(THIN, device="cpu", lora=[(file, share)])
    return translator.runtime(translator.settings(dtype="float32")).model


def assert_merges_as(ours, wrapped):
    torch.testing.assert_close(ours.state_dict(), wrapped.merge_and_unload().state_dict())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_rslora": True},
        {"use_dora": True},
        {"alpha_pattern": {"to_q": 1}, "rank_pattern": {"conv1": 3}},
    ],
)
def test_pefts_folder(pipeline, tmp_path, options):
    wrapped = tuned(pipeline.unet, LoraConfig(r=2, lora_alpha=8, target_modules=TARGETS, **options))
    wrapped.save_pretrained(tmp_path)
    assert_merges_as(merged_by_vct(tmp_path / "adapter_model.safetensors").unet, wrapped)


def test_pefts_options_are_part_of_the_models_identity(pipeline, tmp_path):
    found = []
    for alpha in (8, 4):
        config = LoraConfig(r=2, lora_alpha=alpha, target_modules=TARGETS)
        tuned(pipeline.unet, config).save_pretrained(tmp_path)
        file = tmp_path / "adapter_model.safetensors"
        found.append((file.read_bytes(), vct.load(THIN, lora=file).model))
    assert found[0][0] == found[1][0] and found[0][1] != found[1][1]


def test_diffusers_file_keeps_the_alphas_in_its_header(pipeline, tmp_path):
    configs = {
        "unet": LoraConfig(r=2, lora_alpha=8, target_modules=TARGETS),
        "text_encoder": LoraConfig(r=2, lora_alpha=1, target_modules=["q_proj", "fc1"]),
    }
    wrapped, parts = {n: tuned(getattr(pipeline, n), c) for n, c in configs.items()}, {}
    for name, network in wrapped.items():
        parts[f"{name}_lora_layers"] = get_peft_model_state_dict(network.base_model.model)
        parts[f"{name}_lora_adapter_metadata"] = configs[name].to_dict()
    StableDiffusionPipeline.save_lora_weights(tmp_path, **parts)
    ours = merged_by_vct(tmp_path / "pytorch_lora_weights.safetensors")
    assert_merges_as(ours.unet, wrapped["unet"])
    assert_merges_as(ours.text.model, wrapped["text_encoder"])


@pytest.mark.parametrize("kind", [LoHaConfig, LoKrConfig])
@pytest.mark.parametrize("tucker", [False, True])
def test_lycoris(pipeline, tmp_path, kind, tucker):
    config = kind(r=1, alpha=3, target_modules=TARGETS, use_effective_conv2d=tucker)
    wrapped, tensors = tuned(pipeline.unet, config), {}
    for key, tensor in get_peft_model_state_dict(wrapped).items():
        layer, role = key.removeprefix("base_model.model.").rsplit(".", 1)
        stem = "lora_unet_" + layer.replace(".", "_")
        tensors |= {f"{stem}.{role}": tensor, f"{stem}.alpha": torch.tensor(3.0)}
    save_file(tensors, tmp_path / "a.safetensors")
    assert_merges_as(merged_by_vct(tmp_path / "a.safetensors").unet, wrapped)


@torch.no_grad()
def test_a_middle_factor_is_three_convolutions_in_a_row(backbone, tmp_path):
    plain = backbone.unet.mid_block.resnets[0].conv1
    width, stem = plain.in_channels, "lora_unet_middle_block_0_in_layers_2"
    shapes = {"down": (2, width, 1, 1), "mid": (2, 2, 3, 3), "up": (width, 2, 1, 1)}
    factors = {f"{stem}.lora_{name}.weight": torch.randn(shape) for name, shape in shapes.items()}
    save_file(factors | {f"{stem}.alpha": torch.tensor(1.0)}, tmp_path / "a.safetensors")
    change = x = torch.randn(1, width, 5, 5)
    for weight in factors.values():
        change = torch.conv2d(change, weight, padding="same")
    ours = merged_by_vct(tmp_path / "a.safetensors", 0.6).unet.mid_block.resnets[0].conv1
    assert relative_error(ours(x), plain(x) + 0.6 * change / 2) < 1e-5


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        (f"{ATTENTION}.processor.to_out_lora.{{}}.weight", f"{ATTENTION}.to_out.0"),
        (f"unet.{ATTENTION}.to_q.lora.{{}}.weight", f"{ATTENTION}.to_q"),
        ("text_encoder.text_model.encoder.layers.0.self_attn.to_k_lora.{}.weight", "k_proj"),
        (
            "text_encoder.text_model.encoder.layers.0.self_attn.v_proj.lora_linear_layer.{}.weight",
            "v_proj",
        ),
        ("lora_te_text_model_encoder_layers_0_self_attn_out_proj.lora_{}.weight", "out_proj"),
    ],
)
def test_older_names(backbone, tmp_path, name, layer):
    def weight(model):
        if layer.endswith("proj"):
            return model.text.model.encoder.layers[0].self_attn[layer].weight
        return model.unet.get_submodule(layer).weight

    down, up = torch.randn(2, len(weight(backbone))), torch.randn(len(weight(backbone)), 2)
    save_file({name.format("down"): down, name.format("up"): up}, tmp_path / "a.safetensors")
    torch.testing.assert_close(
        weight(merged_by_vct(tmp_path / "a.safetensors")), weight(backbone) + up @ down
    )


@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_original_names_are_those_of_a_single_file(family, tmp_path):
    pipeline = make_pipeline(family)
    stored = load_file(save_single_file(pipeline, family, tmp_path / "a.safetensors"))
    weights = {
        n.removesuffix(".weight"): x for n, x in pipeline.unet.state_dict().items() if "weight" in n
    }
    names = original_names(weights)
    assert all(
        torch.equal(stored[f"model.diffusion_model.{names[n]}.weight"], x)
        for n, x in weights.items()
    )
