"""A result is what its record says, and no file is lost or passed off as another."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from safetensors.torch import load_file, save_file

import vct
from tests.conftest import PAINTING, PHOTO, QUICK, THIN, small
from vct.backbone import critic
from vct.cache import CacheEntry
from vct.cli.main import main
from vct.files import write_atomically

SMALL = ["--model=mini", "--size=64"]
DRAW = ["a.png", f"--reference={PAINTING}", *SMALL, "--steps=2", "--polish=2"]
COMMANDS = {
    "translate": ["translate", *DRAW, "-o", "b.png"],
    "sweep": ["sweep", *DRAW, "-o", "b.png"],
    "learn": [
        "learn",
        "a.png",
        *SMALL,
        "--learn-steps=1",
        "--learn-batch=1",
        "-o",
        "b.safetensors",
    ],
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small(PHOTO).save("a.png")


def rewrite(path, record=lambda r: r, pixels=lambda image: image):
    """As an editor does that keeps a picture's metadata."""
    with Image.open(path) as image:
        chunks = PngImagePlugin.PngInfo()
        chunks.add_text("vct", json.dumps(record(json.loads(image.info["vct"]))))
        pixels(image.copy()).save(path, pnginfo=chunks)


@pytest.mark.parametrize("name", ["translate", "sweep"])
def test_overwrite_redraws_an_output_that_was_edited(name):
    assert main(COMMANDS[name]) == 0
    drawn = Path("b.png").read_bytes()
    rewrite("b.png", pixels=lambda image: image.rotate(180))
    assert main(COMMANDS[name]) == 0 and Path("b.png").read_bytes() != drawn
    assert main([*COMMANDS[name], "--overwrite"]) == 0 and Path("b.png").read_bytes() == drawn


@pytest.mark.parametrize("name", ["translate", "sweep"])
def test_an_earlier_revisions_output_is_left_alone_and_said_to_be(name, capsys):
    assert main(COMMANDS[name]) == 0
    rewrite("b.png", lambda r: {key: r[key] for key in ("format", "model", "inputs", "settings")})
    before = Path("b.png").read_bytes()
    assert main(COMMANDS[name]) == 0
    assert "b.png is from an earlier revision" in capsys.readouterr().err
    assert main([*COMMANDS[name], "--seed=1"]) == 1
    assert Path("b.png").read_bytes() == before


def test_another_critic_is_another_recipe(mini, monkeypatch):
    def recipes():
        return [mini.request("a.png", PAINTING, polish=n, inking=False).recipe for n in (0, 1)]

    before = recipes()
    save_file({n: 2 * x for n, x in load_file(critic.WEIGHTS).items()}, "critic.safetensors")
    monkeypatch.setattr(critic, "WEIGHTS", Path("critic.safetensors"))
    assert [old == new for old, new in zip(before, recipes(), strict=True)] == [True, False]


def test_the_cache_keeps_revisions_and_families_apart(mini):
    recipe = vct.load("mini").learn(PAINTING, **QUICK).recipe
    others = replace(recipe, revision=1), replace(recipe, model=replace(recipe.model, family="x"))
    assert CacheEntry(recipe).concept() and not any(CacheEntry(r).concept() for r in others)


def test_the_cfg_scale_is_the_guidance_that_was_used(thin):
    thin.translate("a.png", PAINTING, **QUICK, guidance=6, strength=0.35).save("b.png")
    assert "CFG scale: 3.0," in Image.open("b.png").info["parameters"]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_file_that_appears_during_a_run_is_not_replaced(name, monkeypatch, capsys):
    output, report = Path(COMMANDS[name][-1]), vct.Progress.__init__
    monkeypatch.setattr(
        vct.Progress, "__init__", lambda *a, **k: (output.write_text("mine"), report(*a, **k))[1]
    )
    assert main(COMMANDS[name]) == 1
    assert output.read_text() == "mine" and "exists" in capsys.readouterr().err


def test_a_disk_without_links_is_written_to_with_the_same_care(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    write_atomically(Path("new"), b"first", overwrite=False)
    with pytest.raises(vct.VctError, match="exists"):
        write_atomically(Path("new"), b"second", overwrite=False)
    assert Path("new").read_bytes() == b"first"


@pytest.mark.parametrize(
    "output",
    ["lora.safetensors", "model/unet/diffusion_pytorch_model.safetensors", "link.safetensors"],
)
def test_a_models_files_are_never_the_output(output, capsys):
    shutil.copytree(THIN, "model")
    stem = "lora_unet_mid_block_attentions_0_proj_in"
    width = len(
        load_file("model/unet/diffusion_pytorch_model.safetensors")[
            "mid_block.attentions.0.proj_in.bias"
        ]
    )
    halves = {"down": torch.ones(1, width, 1, 1), "up": torch.zeros(width, 1, 1, 1)}
    save_file({f"{stem}.lora_{n}.weight": x for n, x in halves.items()}, "lora.safetensors")
    Path("link.safetensors").symlink_to("model/text_encoder/model.safetensors")
    command = ["learn", "a.png", "--model=model", "--lora=lora.safetensors", "--size=64"]
    assert main([*command, "--learn-steps=1", "--overwrite", "-o", output]) == 1
    assert "is an input" in capsys.readouterr().err


CALLS = st.fixed_dictionaries(
    {
        "verb": st.sampled_from(["translate", "learn", "cancel"]),
        "content": st.sampled_from([(64, 64), (72, 56)]),
        "reference": st.sampled_from([PAINTING, PHOTO]),
    },
    optional={
        "preset": st.just("instant"),
        "strength": st.just(0.4),
        "steps": st.just(3),
        "depth": st.just(0.5),
        "seed": st.just(1),
        "content_iterations": st.just(1),
        "invert_reference": st.just(True),
        "content_queries": st.just(0.5),
        "match_colors": st.just(False),
    },
)
PLAIN_CALL = {"verb": "translate", "content": (64, 64), "reference": PAINTING}


def call(translator, verb, content, reference, **options):
    def cancel(report):
        if verb == "cancel" and report.stage == "translating" and report.done:
            raise InterruptedError

    options = {"size": 64, "steps": 2, "polish": 1, "dtype": "float32"} | options
    options |= {"learn_steps": int(verb == "learn" or "preset" not in options), "learn_batch": 1}
    if verb == "learn":
        return translator.learn(small(reference), **options).vectors.zero_()  # it is the caller's
    with suppress(InterruptedError):
        return translator.translate(
            small(PHOTO, content), small(reference), progress=cancel, **options
        )


@pytest.mark.filterwarnings("ignore::vct.VctWarning")
@settings(max_examples=10)
@example([PLAIN_CALL, PLAIN_CALL | {"verb": "learn", "dtype": "bfloat16"}], PLAIN_CALL)
@example([PLAIN_CALL | {"verb": "learn"}], PLAIN_CALL)
@given(st.lists(CALLS, min_size=1, max_size=3), CALLS)
def test_after_any_calls_a_result_is_a_fresh_translators(tmp_path_factory, earlier, last):
    results = []
    for calls in (earlier, []):
        with mock.patch.dict(os.environ, VCT_CACHE=str(tmp_path_factory.mktemp("cache"))):
            translator = vct.load("mini", device="cpu")
            for one in calls:
                call(translator, **one)
            results.append(call(translator, **last | {"verb": "translate"}))
    assert results[0] == results[1]


def test_a_preset_beside_earlier_settings_takes_effect(mini):
    assert main([*COMMANDS["translate"], "--strength=0.4", "--seed=5"]) == 0
    again = ["translate", "a.png", f"--reference={PAINTING}", "--settings-from=b.png"]
    assert main([*again, "--preset=instant", "-o", "instant.png"]) == 0
    assert main([*again, "--preset=fast", "-o", "fast.png"]) == 0
    expected = mini.settings(preset="instant", size=64, strength=0.4, seed=5)
    assert vct.read_recipe("instant.png").settings == asdict(expected)
    assert vct.read_recipe("fast.png") == vct.read_recipe("b.png")
