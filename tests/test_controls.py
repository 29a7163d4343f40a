"""Strength, masks, several references, blends, kept colours and prompts."""

from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from tests.conftest import CAT, LEARNING_MINI, PAINTING, PHOTO, QUICK, QUICK_MINI, psnr, small
from vct import VctError, pipeline
from vct.imaging.masks import chosen_area, read_mask
from vct.imaging.reading import Picture

PRESETS = {
    "fast": LEARNING_MINI,
    "paper": LEARNING_MINI | {"preset": "paper", "steps": 2, "content_iterations": 1, "polish": 0},
    "instant": QUICK_MINI | {"preset": "instant"},
}
each_preset = pytest.mark.parametrize("options", PRESETS.values(), ids=PRESETS)


def left_half(size, mode="L"):
    mask = Image.new("L", size)
    mask.paste(255, (0, 0, size[0] // 2, size[1]))
    return mask.convert(mode)


def test_strength_starts_at_the_content_and_grows_steadily(mini):
    content, options = small(PHOTO, (128, 128)), {"size": 128, "polish": 10}
    results = [mini.translate(content, PAINTING, strength=k / 5, **options) for k in range(6)]
    decibels = [psnr(result.image, content) for result in results]
    assert results[0].image.tobytes() == content.tobytes()
    assert decibels == sorted(decibels, reverse=True)


@each_preset
def test_only_a_masks_white_area_changes(mini, options):
    content = small(PHOTO, (301, 200))
    result = mini.translate(content, PAINTING, mask=left_half(content.size), **options).image
    changed = (np.asarray(result) != np.asarray(content)).any(2)
    assert changed[:, :150].mean() > 0.5 and not changed[:, 150:].any()


@each_preset
def test_the_method_itself_keeps_to_a_mask_so_that_its_edge_has_no_step(mini, options):
    """The last composite restores what lies under black whatever was drawn, so look before it."""
    content, drawn = small(PHOTO, (128, 128)), []
    with mock.patch.object(pipeline, "checked_for_safety", lambda _, x: drawn.append(x) or x):
        for mask in (left_half(content.size), None):
            mini.translate(content, PAINTING, mask=mask, **options | {"size": 128})
    outside = [psnr(*(np.asarray(x)[:, 72:] for x in (image, content))) for image in drawn]
    assert outside[0] > 30 and outside[0] > outside[1] + 6


def test_a_mask_reads_the_same_however_it_was_saved(tmp_path):
    picture, clean = Picture(small(PHOTO, (100, 80))), left_half((100, 80))
    on_nothing = Image.new("RGBA", (100, 80), "white")
    on_nothing.putalpha(clean)
    forms = {"a.jpg": clean, "b.png": on_nothing, "c.png": left_half((200, 160), "1")}
    for name, form in forms.items():
        form.save(tmp_path / name)
        assert read_mask(tmp_path / name, picture).tobytes() == clean.tobytes(), name
    with pytest.raises(VctError, match="80x100, which is not the shape"):
        read_mask(left_half((80, 100)), picture)
    with pytest.raises(VctError, match="no white area"):
        chosen_area(picture, Image.new("L", (100, 80)), None, invert=False)


@each_preset
def test_what_a_reference_mask_hides_has_no_effect(mini, options):
    one, other = small(PAINTING), small(PAINTING)
    other.paste(small(PHOTO), (48, 0))
    masked = [
        mini.translate(small(PHOTO), reference, reference_mask=left_half(one.size), **options).image
        for reference in (one, other)
    ]
    assert masked[0].tobytes() == masked[1].tobytes()
    assert masked[0].tobytes() != mini.translate(small(PHOTO), one, **options).image.tobytes()


@each_preset
def test_each_of_several_references_counts(mini, options):
    choices = ([PAINTING, CAT], [PAINTING, PHOTO], [PHOTO, CAT])
    assert len({mini.translate(small(PHOTO), r, **options).image.tobytes() for r in choices}) == 3


def test_several_references_share_the_palette(mini):
    red, blue = Image.new("RGB", (64, 64), "red"), Image.new("RGB", (200, 90), "blue")
    concept = mini.learn([red, blue], **QUICK)
    assert concept.palette.float().mean(0).tolist() == [127.5, 0, 127.5]
    assert len(concept.references) == 2


@pytest.mark.parametrize("preset", PRESETS)
def test_a_blend_moves_from_one_concept_to_the_other(mini, preset):
    night, cat = mini.learn(small(PAINTING), **QUICK), mini.learn(small(CAT), **QUICK, tokens=2)
    options = {n: v for n, v in PRESETS[preset].items() if not n.startswith("learn")}
    blends = [night, {night: 1, cat: 0}, {night: 3, cat: 1}, [(night, 1), (cat, 3)], cat]
    images = [mini.translate(small(PHOTO), concept=c, **options).image for c in blends]
    assert images[0].tobytes() == images[1].tobytes()
    assert psnr(images[2], images[0]) > psnr(images[3], images[0])
    assert psnr(images[3], images[4]) > psnr(images[2], images[4])


@pytest.mark.parametrize("weight", [-1, 0, float("nan")])
def test_a_bad_weight_is_refused(mini, weight):
    with pytest.raises(VctError, match="weight"):
        mini.translate(small(PHOTO), concept=[(mini.learn(small(PAINTING), size=64), weight)])


@each_preset
def test_keep_colors_changes_light_and_dark_only(mini, options):
    content = small(PHOTO, (64, 64))
    result = mini.translate(content, PAINTING, keep_colors=True, **options).image
    ours, theirs = (np.asarray(x.convert("YCbCr"), float) for x in (result, content))
    y, cb, cr = np.abs(ours - theirs).mean((0, 1))
    assert max(cb, cr) < 1.5 < y and abs((ours - theirs)[..., 0].mean()) < 5


def test_a_prompt_counts_where_the_model_knows_words(thin, mini):
    plain, snowy = (thin.translate(small(PHOTO), PAINTING, prompt=p, **QUICK) for p in ("", "snow"))
    assert plain.image.tobytes() != snowy.image.tobytes()
    with pytest.raises(VctError, match="mini knows no words"):
        mini.translate(small(PHOTO), PAINTING, prompt="snow")
    with pytest.raises(VctError, match="at most 75 tokens"):
        thin.translate(small(PHOTO), PAINTING, prompt="a " * 73, progress=pytest.fail)


def test_instant_combines_with_a_concept(thin):
    concept, options = thin.learn(PAINTING, **QUICK), {"preset": "instant", "size": 64, "steps": 2}
    alone, both = (thin.translate(small(PHOTO), CAT, concept=c, **options) for c in (None, concept))
    assert alone.image.tobytes() != both.image.tobytes()
    with pytest.raises(VctError, match="needs the reference"):
        thin.translate(small(PHOTO), concept=concept, **options)


@pytest.mark.parametrize("polish", [0, 5])
def test_a_preview_comes_close_to_the_result(mini, polish):
    reports, options = [], QUICK | {"polish": polish}
    result = mini.translate(small(PHOTO, (64, 64)), PAINTING, progress=reports.append, **options)
    assert psnr(reports[-1].preview(), result.image) > 25 and torch.is_grad_enabled()


def test_a_picture_that_is_its_own_reference_changes_little(mini):
    content = small(PHOTO, (256, 256))
    assert psnr(mini.translate(content, content, size=256, learn_steps=3).image, content) > 24
