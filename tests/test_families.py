"""Stable Diffusion 1.x, 2.x and XL, against the stock pipelines."""

import copy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

import vct
from tests.conftest import PAINTING, PHOTO, QUICK, psnr, small
from tests.families import make_pipeline, save_single_file
from tests.oracle import Oracle
from vct import VctError
from vct.backbone.sources import read_checkpoint
from vct.cli.main import main


@pytest.fixture(scope="module", params=["sd1", "sd2", "sdxl"])
def family(request, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    pipeline = make_pipeline(name)
    pipeline.save_pretrained(folder / "model")
    file = save_single_file(pipeline, name, folder / "tuned.safetensors")
    return SimpleNamespace(name=name, pipeline=pipeline, folder=folder / "model", file=file)


def as_concept(pipeline, words):
    """The concept whose tokens are these words' own."""
    ids = pipeline.tokenizer(words, add_special_tokens=False).input_ids
    encoders = [x for name, x in pipeline.components.items() if name.startswith("text_encoder")]
    return vct.Concept(
        torch.cat([x.get_input_embeddings().weight[ids] for x in encoders], 1).detach()
    )


def stock_sample(pipeline, prompt, guidance):
    options = {"num_inference_steps": 3, "guidance_scale": guidance, "height": 96, "width": 96}
    return pipeline(prompt, generator=torch.Generator().manual_seed(7), **options).images[0]


def our_sample(translator, concept, guidance):
    options = {"preset": "paper", "steps": 3, "size": 96, "seed": 7, "guidance": guidance}
    return translator.sample(concept, **options).image


def test_a_folder_a_single_file_and_a_pipeline_sample_as_the_stock_pipeline_does(family):
    theirs = stock_sample(family.pipeline, "a cat", 3)
    for translator in (
        vct.load(family.folder, device="cpu"),
        vct.load(family.file, device="cpu", config=family.folder),
        vct.load(family.pipeline, device="cpu"),
    ):
        assert psnr(our_sample(translator, as_concept(family.pipeline, "a cat"), 3), theirs) > 65


@pytest.mark.parametrize("preset", ["fast", "paper", "instant"])
def test_each_preset_runs_and_gives_one_result_from_either_form(family, preset):
    options = QUICK | {"preset": preset, "steps": 2, "prompt": "snow"}
    options |= {"paper": {"content_iterations": 1}, "instant": {"learn_steps": 0}}.get(preset, {})
    folder, file = vct.load(family.folder), vct.load(family.file, config=family.folder)
    one, other = (t.translate(small(PHOTO), PAINTING, **options).image for t in (folder, file))
    assert psnr(one, other) > 70 > 30 > psnr(one, small(PHOTO))


@pytest.mark.parametrize("preset", ["fast", "paper", "instant"])
def test_each_preset_gives_what_the_plain_algorithm_does_on_a_stock_pipeline(family, preset):
    content, reference = small(PHOTO, (112, 80)), small(PAINTING, (112, 80))
    options = {"preset": preset, "dtype": "float32", "size": 95, "steps": 5}
    if preset == "instant":
        words, options = "", options | {"reference": reference}
    else:
        words, reference = "a cat", None
        options["concept"] = as_concept(family.pipeline, words)
        options |= {"cross_attention": 0.2, "self_attention": 0.4}  # so that some steps are free
        options |= {"content_iterations": 2} if preset == "paper" else {}
    ours = vct.load(family.folder, device="cpu").translate(content, **options)
    theirs = Oracle(copy.deepcopy(family.pipeline), ours.settings).translate(
        content, words, reference
    )
    assert psnr(ours.image, theirs) > 60


def test_diffusers_loads_an_export_and_so_does_the_lora_option(family, tmp_path):
    translator = vct.load(family.folder, device="cpu")
    concept = translator.learn(PAINTING, **QUICK, adapter_rank=2, adapter_rate=0.02)
    concept.save(tmp_path / "oil.safetensors")
    command = ["export", str(tmp_path / "oil.safetensors"), "-o", str(tmp_path / "out")]
    assert main(command) == main(command) == 0
    embedding, lora = tmp_path / "out/oil.safetensors", tmp_path / "out/oil-lora.safetensors"

    pipeline = copy.deepcopy(family.pipeline)
    if family.name == "sdxl":  # A1111 finds this layer under no other name
        assert "lora_unet_output_blocks_1_2_conv.alpha" in load_file(lora)
        for key, ending in (("clip_l", ""), ("clip_g", "_2")):
            parts = {x: getattr(pipeline, x + ending) for x in ("tokenizer", "text_encoder")}
            pipeline.load_textual_inversion(load_file(embedding)[key], "<oil>", **parts)
    else:
        pipeline.load_textual_inversion(str(embedding))
    pipeline.load_lora_weights(str(lora))
    theirs = stock_sample(pipeline, "<oil>", 1)
    assert psnr(our_sample(translator, concept, 1), theirs) > 65

    tokens = vct.Concept.load(embedding)
    assert psnr(our_sample(vct.load(pipeline, device="cpu"), tokens, 1), theirs) > 65
    assert stock_sample(pipeline, "<oil>", 1) == theirs
    for weight, same in ((1, True), (0.5, False)):
        tuned = vct.load(family.folder, device="cpu", lora=[(lora, weight)])
        assert (psnr(our_sample(tuned, tokens, 1), theirs) > 65) == same
        assert tuned.model != translator.model and tuned.model.name == "model + oil-lora"


def test_a_lora_for_another_model_is_refused(family, tmp_path):
    stem = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn1_to_q"
    wrong = {
        f"{stem}.lora_down.weight": torch.ones(2, 9),
        f"{stem}.lora_up.weight": torch.ones(9, 2),
    }
    for tensors in (wrong, {"something": torch.ones(1)}):
        save_file(tensors, tmp_path / "l.safetensors")
        with pytest.raises(VctError, match=r"l\.safetensors does not fit"):
            vct.load(family.folder, lora=tmp_path / "l.safetensors").learn(PAINTING, **QUICK)


def test_a_single_file_says_how_it_predicts(family, tmp_path):
    if family.name == "sd2":
        with pytest.raises(VctError, match="does not say what it predicts"):
            vct.load(family.file)
    marked = save_single_file(
        family.pipeline, family.name, tmp_path / "v.safetensors", v_pred=torch.ones(0)
    )
    translator = vct.load(marked, config=family.folder)
    assert translator.runtime(translator.settings(dtype="float32")).model.predicts_v

    plain = save_single_file(family.pipeline, family.name, tmp_path / "p.safetensors")
    assert not read_checkpoint(plain).changes
    (tmp_path / "p.yaml").write_text('model:\n  params:\n    parameterization: "v"\n')
    assert read_checkpoint(plain).changes == {"prediction_type": "v_prediction"}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda t: (
                t | {"model.diffusion_model.input_blocks.0.0.weight": torch.ones(16, 9, 3, 3)}
            ),
            "inpainting",
        ),
        (lambda t: {"transformer.x": torch.ones(1)}, "unknown kind"),
        (lambda t: t | {"edm_mean": torch.ones(4)}, "unknown kind"),
        (lambda t: {"lora_unet_x.alpha": torch.ones(1)}, "a LoRA"),
        (lambda t: {k: x for k, x in t.items() if "final" not in k}, "lacks the tensor"),
        (lambda t: {k: x for k, x in t.items() if "first_stage" not in k}, "cannot load"),
    ],
)
def test_an_unusable_single_file_is_refused_by_name(family, tmp_path, spoil, message):
    save_file(spoil(load_file(family.file)), tmp_path / "odd.safetensors")
    with pytest.raises(VctError, match=message) as refusal:
        vct.load(tmp_path / "odd.safetensors", config=family.folder).learn(PAINTING, **QUICK)
    assert "odd.safetensors" in str(refusal.value)


class Callback:
    """Unpickling it writes a file."""

    def __init__(self, trap):
        self.trap = str(trap)

    def __setstate__(self, state):
        Path(state["trap"]).touch()


def test_a_ckpt_with_old_names_loads_and_none_of_its_code_runs(family, tmp_path):
    tensors = {
        n.replace("transformer.text_model.", "transformer."): x
        for n, x in load_file(family.file).items()
    }
    callback = Callback(tmp_path / "ran")
    torch.save({"state_dict": tensors, "callbacks": {Callback: callback}}, tmp_path / "old.ckpt")
    ours, theirs = (
        our_sample(vct.load(file, config=family.folder), as_concept(family.pipeline, "a cat"), 3)
        for file in (tmp_path / "old.ckpt", family.file)
    )
    assert ours == theirs and not (tmp_path / "ran").exists()


def test_a_sharded_unet_is_the_whole_one(family, tmp_path):
    family.pipeline.save_pretrained(tmp_path, max_shard_size="200KB")
    assert len(list(tmp_path.glob("unet/*.safetensors"))) > 1
    ours, theirs = (
        our_sample(vct.load(folder), as_concept(family.pipeline, "a cat"), 3)
        for folder in (tmp_path, family.folder)
    )
    assert ours == theirs
