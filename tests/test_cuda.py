"""A real CUDA device against the CPU. These skip without one."""

import gc
import shutil

import pytest
import torch
from diffusers import StableDiffusionPipeline
from PIL import Image

import vct
from tests.conftest import PAINTING, PHOTO, QUICK, RUN, THIN, psnr, small
from tests.families import make_pipeline
from tests.test_controls import PRESETS, left_half
from tests.test_models import add_safety_checker

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DECIBELS = {"float32": 70, "float16": 35, "bfloat16": 30}


@pytest.fixture
def afresh(tmp_path_factory, monkeypatch):
    """Load a model that has nothing cached."""

    def load(model, device="cuda"):
        monkeypatch.setenv("VCT_CACHE", str(tmp_path_factory.mktemp("cache")))
        return vct.load(model, device=device)

    return load


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("family", ["mini", "sd1", "sd2", "sdxl"])
def test_each_family_and_preset_agrees_with_the_cpu(afresh, family, preset):
    model = family if family == "mini" else make_pipeline(family)
    inputs = small(PHOTO), [small(PAINTING), small(PHOTO)]
    options = PRESETS[preset] | {"mask": left_half((96, 80)), "polish": 0, "steps": 3}
    expected = afresh(model, "cpu").translate(*inputs, **options).image
    found = {
        dtype: psnr(afresh(model).translate(*inputs, **options | {"dtype": dtype}).image, expected)
        for dtype in DECIBELS
    }
    assert all(found[dtype] > least for dtype, least in DECIBELS.items()), found


def test_paper_gives_the_authors_picture(afresh):
    options = {"preset": "paper", "steps": 10, "content_iterations": 3}
    result = afresh(THIN).translate(
        RUN / "content.png", concept=RUN / "concept.safetensors", **options
    )
    assert psnr(result.image, Image.open(RUN / "result-10-steps.png")) > 50


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("model", "options"),
    [("mini", {"size": 640}), (THIN, {"size": 256, "steps": 3, "content_iterations": 2})],
)
def test_the_same_seed_gives_the_same_picture_and_pytorch_is_left_as_found(
    afresh, model, options, dtype
):
    one, other = (
        afresh(model).translate(PHOTO, PAINTING, learn_steps=4, dtype=dtype, **options)
        for _ in "ab"
    )
    assert one == other
    assert torch.backends.cudnn.allow_tf32 and not torch.are_deterministic_algorithms_enabled()


def test_a_pipeline_on_the_gpu_works_under_autocast_with_its_safety_checker(afresh, tmp_path):
    add_safety_checker(folder := shutil.copytree(THIN, tmp_path / "model"), threshold=-2)
    pipeline = StableDiffusionPipeline.from_pretrained(folder).to("cuda", torch.float16)
    with torch.autocast("cuda"), torch.inference_mode(), pytest.raises(vct.FlaggedError):
        afresh(pipeline).translate(small(PHOTO), PAINTING, **QUICK | {"dtype": "float16"})


def test_a_gpu_that_is_too_small_hands_one_call_to_the_cpu(afresh):
    options = QUICK | {"dtype": "float16", "polish": 0}
    expected = afresh("mini", "cpu").translate(PHOTO, PAINTING, **options | {"dtype": "float32"})
    translator = afresh("mini")
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.warns(vct.VctWarning, match="out of memory"):
            result = translator.translate(PHOTO, PAINTING, **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert result.recipe == expected.recipe and psnr(result.image, expected.image) > 50
    assert translator.translate(PHOTO, PAINTING, **options).settings.dtype == "float16"
