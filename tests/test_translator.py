import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import vct
from tests.conftest import LEARNING_MINI, PAINTING, PHOTO, QUICK, QUICK_MINI, THIN, psnr, small
from vct import VctError


@settings(max_examples=15)
@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from(["RGB", "L", "P", "CMYK", "RGBA"]))
def test_the_output_has_the_inputs_size(mini, width, height, mode):
    content = small(PHOTO, (width, height)).convert(mode)
    result = mini.translate(content, small(PAINTING), **QUICK_MINI).image
    assert (result.size, result.mode) == ((width, height), "RGBA" if mode == "RGBA" else "RGB")


def test_alpha_comes_back_unchanged(mini):
    content = small(PHOTO)
    content.putalpha(small(PAINTING).convert("L"))
    result = mini.translate(content, PAINTING, **QUICK_MINI).image
    assert result.getchannel("A").tobytes() == content.getchannel("A").tobytes()


def test_hidden_pixels_do_not_colour_a_concept(mini):
    reference = Image.new("RGBA", (128, 64), (255, 0, 0, 0))
    reference.paste((0, 0, 255, 255), (0, 0, 40, 64))
    assert mini.learn(reference, **QUICK).palette[:, 0].max() == 0
    with pytest.raises(VctError, match="wholly transparent"):
        mini.learn(Image.new("RGBA", (64, 64)), **QUICK)


@pytest.mark.parametrize(
    "options", [{}, {"strength": 0}, {"mask": Image.linear_gradient("L")}, {"keep_colors": True}]
)
def test_hidden_colours_never_reach_the_output(mini, options):
    alpha, results = Image.new("L", (256, 256), 255), []
    alpha.paste(0, (30, 0, 131, 200))
    for secret in (PAINTING, PHOTO):
        content = Image.composite(small(PHOTO, alpha.size), small(secret, alpha.size), alpha)
        content.putalpha(alpha)
        results.append(mini.translate(content, PAINTING, **QUICK_MINI | options))
    assert results[0] == results[1]


def test_the_seed_decides_the_picture(tmp_path, monkeypatch):
    pictures = []
    for run, seed in enumerate([1, 1, 2]):
        monkeypatch.setenv("VCT_CACHE", str(tmp_path / str(run)))
        torch.manual_seed(run)
        result = vct.load("mini").translate(small(PHOTO), PAINTING, seed=seed, **LEARNING_MINI)
        pictures.append(result.image.tobytes())
    assert pictures[0] == pictures[1] != pictures[2]


def test_a_results_settings_make_it_again(mini):
    first = mini.translate(small(PHOTO), PAINTING, guidance=2, **LEARNING_MINI)
    again = vct.load("mini", device="cpu").translate(
        small(PHOTO), PAINTING, **asdict(first.settings)
    )
    assert (again.recipe, again.image.tobytes()) == (first.recipe, first.image.tobytes())


def _state(model):
    networks = (model.unet, model.text.model, model.codec)
    return (
        [
            (n, type(m), len(m._forward_hooks), m.training)
            for x in networks
            for n, m in x.named_modules()
        ],
        [(p.sum().item(), p.requires_grad, p.grad) for x in networks for p in x.parameters()],
        model.text.speller.tokenizer.get_vocab_size(),
        torch.get_rng_state().tolist(),
    )


@pytest.mark.parametrize("stop_in", [None, "learning", "tuning", "translating"])
def test_the_model_is_left_as_found_even_when_interrupted(stop_in):
    def progress(report):
        if (report.stage, report.done) == (stop_in, 1):
            raise KeyboardInterrupt

    translator = vct.load(THIN, device="cpu")
    options = QUICK | {"adapter_rank": 2, "content_iterations": 1}
    model = translator.runtime(translator.settings(**options)).model
    before, interrupted = _state(model), False
    try:
        translator.translate(small(PHOTO), PAINTING, progress=progress, **options)
    except KeyboardInterrupt:
        interrupted = True
    assert interrupted == (stop_in is not None)
    assert _state(model) == before


def test_another_precision_frees_the_model_at_once():
    translator = vct.load("mini", device="cpu")
    translator.translate(small(PHOTO), PAINTING, **QUICK_MINI)
    unet = weakref.ref(translator.runtime(translator.settings(**QUICK_MINI)).model.unet)
    translator.runtime(translator.settings(dtype="bfloat16"))
    assert unet() is None


def test_progress_counts_each_stage_from_zero_to_its_total():
    reports = []
    vct.load(THIN).translate(small(PHOTO), PAINTING, progress=reports.append, **QUICK)
    stages = {"learning": 2, "inverting": 3, "translating": 3, "enlarging": 1}
    expected = [
        (stage, done, total) for stage, total in stages.items() for done in range(total + 1)
    ]
    assert [(r.stage, r.done, r.total) for r in reports] == expected


def test_threads_do_not_disturb_each_other(mini):
    def work(seed):
        return mini.translate(small(PHOTO), PAINTING, seed=seed, **LEARNING_MINI).image.tobytes()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(3))) == [work(seed) for seed in range(3)]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_gives_nearly_the_same_picture(mini, dtype):
    options = LEARNING_MINI | {"polish": 20}
    full = mini.translate(small(PHOTO), PAINTING, **options)
    half = mini.translate(small(PHOTO), PAINTING, **options | {"dtype": dtype})
    assert 24 < psnr(half.image, full.image) < 100


def test_a_plain_white_picture_stays_finite(mini):
    white = Image.new("RGB", (64, 64), "white")
    assert psnr(mini.translate(white, white, **LEARNING_MINI).image, white) > 15


def test_values_that_are_not_finite_are_an_error(cache):
    translator = vct.load(THIN, device="cpu")
    concept = translator.learn(PAINTING, **QUICK)
    translator.runtime(translator.settings(**QUICK)).model.unet.conv_out.bias.fill_(torch.inf)
    with pytest.raises(VctError, match="translating gave values that are not finite"):
        translator.translate(small(PHOTO), concept=concept, **QUICK)
    with pytest.raises(VctError, match="learning gave values that are not finite"):
        translator.learn(PHOTO, **QUICK)
    assert len(list(cache.iterdir())) == 1


def test_the_fast_preset_takes_the_passes_that_the_docs_count():
    translator, batches = vct.load(THIN, device="cpu"), []
    options = {"size": 64, "dtype": "float32"}
    concept = translator.learn(PAINTING, learn_steps=1, **options)
    unet = translator.runtime(translator.settings(**options)).model.unet
    with unet.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[2]))):
        translator.translate(small(PHOTO), concept=concept, **options)
    assert sum(batches) == 59
