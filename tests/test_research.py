"""What researchers reach for: their own pipelines and arrays, and the paper's steps alone."""

import io
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from diffusers import StableDiffusionPipeline
from PIL import Image

import vct
from tests.conftest import LEARNING_MINI, PAINTING, PHOTO, QUICK, QUICK_MINI, THIN, psnr, small
from tests.families import make_pipeline
from tests.oracle import Oracle
from vct import VctError
from vct.imaging.reading import read_picture

TUNED = LEARNING_MINI | {"steps": 2, "content_iterations": 1, "adapter_rank": 2}


def state(pipeline):
    networks = pipeline.unet, pipeline.vae, pipeline.text_encoder
    return (
        [(n, type(m), len(m._forward_hooks)) for x in networks for n, m in x.named_modules()],
        [
            (p.sum().item(), p.dtype, p.stride(), p.requires_grad)
            for x in networks
            for p in x.parameters()
        ],
        pipeline.unet.attn_processors,
        len(pipeline.tokenizer),
    )


def test_a_pipeline_gives_its_folders_pictures_and_is_left_as_it_was(thin):
    pipeline = StableDiffusionPipeline.from_pretrained(THIN)
    before, translator = state(pipeline), vct.load(pipeline, device="cpu")
    ours, theirs = (t.translate(small(PHOTO), PAINTING, **TUNED) for t in (translator, thin))
    assert ours.image == theirs.image and state(pipeline) == before
    assert ours.recipe.model.name == "model"


def test_a_pipeline_is_taken_as_it_stands(thin):
    pipeline = StableDiffusionPipeline.from_pretrained(THIN)
    early = vct.load(pipeline, device="cpu")
    pipeline.unet.conv_out.bias.data += 1
    assert early.model != vct.load(pipeline).model
    ours, theirs = (t.translate(small(PHOTO), PAINTING, **QUICK) for t in (early, thin))
    assert ours.image == theirs.image
    with pytest.raises(VctError, match="or a diffusers pipeline, not UNet2DConditionModel"):
        vct.load(pipeline.unet)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a,
        lambda a: a / 255,
        lambda a: (a / 255).astype(np.float16),
        lambda a: a.astype(np.uint16) * 257,
        lambda a: np.asfortranarray(np.atleast_3d(a)),
    ],
)
def test_an_array_is_the_picture_that_it_came_from(mode, convert):
    image = small(PHOTO).convert(mode)
    assert read_picture(convert(np.asarray(image))).digest == read_picture(image).digest


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((3, 8, 8)),
        np.full((8, 8), 255.0),
        np.full((8, 8), -1.0),
        np.full((8, 8), np.nan),
        np.ones((8, 8), int),
        np.ones((0, 8)),
    ],
)
def test_an_array_that_could_mean_several_pictures_is_refused(array):
    with pytest.raises(VctError, match="a picture's array"):
        read_picture(array)


def test_arrays_serve_as_content_references_and_masks(mini):
    mask = Image.linear_gradient("L").resize((96, 80)).convert("1", dither=Image.Dither.NONE)
    images = {
        "content": small(PHOTO),
        "reference": small(PAINTING),
        "mask": mask,
        "reference_mask": mask,
    }
    arrays = {role: np.asarray(image) for role, image in images.items()}
    assert mini.translate(**arrays, **QUICK_MINI) == mini.translate(**images, **QUICK_MINI)


@torch.no_grad()
def test_a_reconstruction_is_the_end_of_the_tuned_branch_and_reports_its_loss(tmp_path):
    pipeline, content, reports = make_pipeline("sd1"), small(PHOTO, (64, 64)), []
    options = {"preset": "paper", "size": 64, "steps": 3, "content_iterations": 2}
    result = vct.load(pipeline, device="cpu").reconstruct(
        content, progress=reports.append, **options
    )
    oracle = Oracle(pipeline, result.settings)
    empty = oracle.contexts("")[1]
    pivots = oracle.invert(content, empty)[0]
    path = oracle.tune(pivots, empty)[0]
    assert psnr(result.image, oracle.decode(path[-1])) > 60
    misses = [(z - pivot).square().mean().item() for z, pivot in zip(path, pivots, strict=True)]
    losses = [report.loss for report in reports if report.stage == "tuning"]
    assert losses[0] is None and losses[1:] == pytest.approx(misses[1:], rel=0.01)


def test_a_reconstruction_has_nothing_drawn_over_it_and_its_record_says_so(mini):
    content = small(PHOTO, (160, 120))
    result = mini.reconstruct(content, size=140, dtype="float32")
    assert psnr(result.image, content) > 28 and list(result.recipe.inputs) == ["content"]
    assert not (result.settings.polish or result.settings.learn_steps or result.settings.grain)


def test_a_sample_follows_its_seed_and_its_concept(mini):
    red, blue = (
        mini.learn(Image.new("RGB", (64, 64), c), size=64, learn_steps=12, learn_batch=2)
        for c in ("red", "blue")
    )
    sample = partial(mini.sample, size=64)
    assert (
        sample(red, seed=1) == sample(red, seed=1)
        and sample(red).image != sample(red, seed=1).image
    )
    (r, _, b), (r_2, _, b_2) = (np.mean(sample(c).image, (0, 1)) for c in (red, blue))
    assert r - b > r_2 - b_2 + 20


@pytest.mark.parametrize("mode", [torch.inference_mode, partial(torch.autocast, "cpu")])
def test_a_callers_modes_change_nothing(mode, tmp_path, monkeypatch):
    found = []
    for k, context in enumerate((nullcontext, mode)):
        monkeypatch.setenv("VCT_CACHE", str(tmp_path / str(k)))
        with context():
            mini, reports = vct.load("mini", device="cpu"), []
            mini.learn(PAINTING, size=64, learn_steps=1, learn_batch=1, dtype="float32").save(
                tmp_path / "c.safetensors"
            )
            concept = vct.Concept.load(tmp_path / "c.safetensors")
            inside = mini.translate(small(PHOTO), PAINTING, progress=reports.append, **TUNED)
            previews = [r.preview() for r in reports if r.preview]
            found.append([inside, previews, mini.sample(concept, size=64)])
        found[-1].append(mini.translate(small(PHOTO), concept=concept, size=64, steps=2, polish=2))
    assert found[0] == found[1]


def test_results_and_sweeps_show_themselves(mini):
    result = mini.translate(small(PHOTO), PAINTING, **QUICK_MINI)
    sweep = vct.Sweep(mini, [small(PHOTO)], [PAINTING], **QUICK_MINI)
    shown = [
        Image.open(io.BytesIO(x._repr_png_())).tobytes() for x in (result, sweep, sweep.draw())
    ]
    assert shown == [result.image.tobytes(), *[sweep.draw().image.tobytes()] * 2]


def test_a_rule_of_ones_own_is_asked_before_the_papers(thin):
    def papers(step, own, content):
        is_fine = own.name.startswith(("down_blocks.0", "up_blocks.3"))
        if step < 2 and not own.is_cross and not is_fine:
            return torch.nn.functional.scaled_dot_product_attention(
                content.q(), content.k(), own.v()
            )

    translate = partial(thin.translate, small(PHOTO), PAINTING, **QUICK, cross_attention=0)
    controlled, free = translate(), translate(self_attention=0)
    ours = translate(self_attention=0, attention=papers)
    assert ours.image == controlled.image != free.image
    assert translate(attention=lambda step, own, content: own.plain()).image == free.image
    assert ours.recipe.inputs["attention"] == "papers"
