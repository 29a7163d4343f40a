"""Matching parts, the photo preset and selecting, as a user meets them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter
from skimage.color import rgb2lab
from skimage.feature import match_template

import vct
from tests.conftest import CAT, PAINTING, PHOTO, QUICK, ROOT, THIN, psnr, small
from tests.test_controls import left_half
from vct import VctError
from vct.backbone import downloads
from vct.cli.main import main

ROCKET, HOPPER = ROOT / "examples/rocket.jpg", ROOT / "examples/hopper.jpg"
PANDA = ROOT / "examples/red_panda.jpg"
SMALL = {"size": 128, "dtype": "float32"}


def on_grass(image, box):
    """The cat's head, cut out, on green."""
    y, x = np.mgrid[-1:1:200j, -1:1:200j]
    oval = Image.fromarray(np.uint8(255 * (np.hypot(x, y) < 1))).resize(box[2:])
    ground = Image.new("RGB", (256, 256), (70, 130, 60))
    ground.paste(image.crop((80, 0, 390, 300)).resize(box[2:]), box[:2], oval)
    return ground


def tinted(colour):
    return ImageOps.colorize(Image.open(CAT).convert("L"), "black", "white", colour)


def mean(image, box):
    return np.mean(image.crop(box), (0, 1))


@pytest.fixture(scope="module")
def cats():
    """An orange cat, and a smaller blue one elsewhere, on a ground of another colour."""
    blue = np.array(on_grass(tinted("blue"), (70, 60, 170, 170)))
    blue[(blue == (70, 130, 60)).all(2)] = 200, 40, 40
    return on_grass(Image.open(CAT), (20, 20, 200, 200)), Image.fromarray(blue)


def test_a_subject_takes_the_references_coat_and_the_ground_stays(lite, cats):
    result = lite.translate(*cats, size=256).image
    red, _, blue = mean(result, (60, 60, 180, 180))
    assert blue > red + 40
    assert result.crop((236, 0, 256, 256)) == cats[0].crop((236, 0, 256, 256))
    greys = [
        np.asarray(x.crop((50, 50, 190, 190)).convert("L").reduce(4)).ravel()
        for x in (result, cats[0])
    ]
    assert np.corrcoef(*greys)[0, 1] > 0.7  # eyes and nose are where they were


def test_a_redrawn_face_keeps_its_gaze_and_takes_none_of_the_references_ground(lite):
    """The cat's pupil is a slit beside a glint. The panda's whiskers lie over green leaves."""
    result = lite.translate(CAT, PANDA).image
    pupil = Image.open(CAT).convert("L").crop((152, 96, 192, 136))
    around = np.asarray(result.convert("L"))[80:160, 130:220]
    found = [match_template(around, np.asarray(pupil.resize((n, n)))).max() for n in range(24, 41)]
    assert max(found) > 0.85
    red, green, _ = np.moveaxis(np.asarray(result, float), 2, 0)
    assert (green > red + 20).sum() < 100


def test_matching_works_with_a_mask_strength_kept_colours_and_a_blend(lite, cats):
    def blueness(reference=None, box=(60, 60, 110, 180), **options):
        red, _, blue = mean(lite.translate(cats[0], reference, **SMALL, **options).image, box)
        return blue - red

    own, full, half = (
        blueness(cats[1], strength=0),
        blueness(cats[1]),
        blueness(cats[1], strength=0.35),
    )
    assert half == pytest.approx((own + full) / 2, abs=3) and full > own + 80
    assert blueness(cats[1], keep_colors=True) == pytest.approx(own, abs=3)
    assert blueness(cats[1], mask=left_half((256, 256))) > own + 80
    assert blueness(cats[1], (130, 0, 256, 256), mask=left_half((256, 256))) == blueness(
        cats[1], (130, 0, 256, 256), strength=0
    )
    blend = [lite.learn(cat, **SMALL) for cat in cats]
    assert own + 20 < blueness(concept=blend) < full - 20


def test_a_sitter_keeps_their_complexion_and_their_eyes(lite):
    dark = Image.open(HOPPER).point(lambda level: 0.55 * level).resize((256, 300))
    pale = Image.open(PHOTO).crop((130, 20, 330, 260)).point(lambda level: 80 + 0.7 * level)
    result = lite.translate(dark, pale, size=256, redraw="always", polish=4).image
    face, ground = (100, 80, 160, 150), (215, 10, 250, 120)
    before, after = (rgb2lab(np.asarray(x.crop(face)))[..., 0] for x in (dark, result))
    assert (
        after.mean() < before.mean() + 2 and np.corrcoef(before.ravel(), after.ravel())[0, 1] > 0.85
    )
    assert mean(result, ground).mean() > mean(dark, ground).mean() + 40


def test_a_drawing_leaves_dark_skin_dark(lite):
    dark = Image.open(HOPPER).point(lambda level: 0.55 * level).resize((256, 300))
    grey = np.asarray(
        Image.open(PHOTO).convert("L").crop((130, 20, 330, 260)).resize((470, 560)), float
    )
    sketch = Image.fromarray(
        np.uint8(np.clip(245 * (grey + 9) / (gaussian_filter(grey, 4) + 9), 0, 245))
    )
    result, face = lite.translate(dark, sketch, size=256, polish=2).image, (100, 80, 160, 150)
    assert mean(result, (215, 10, 250, 120)).mean() > 200
    assert mean(result, face).mean() < mean(dark, face).mean() + 25


def test_an_unrelated_painting_is_painted_as_by_mini_and_concepts_pass_between_them(lite, mini):
    content, options = small(CAT), {"size": 64, "polish": 2, "dtype": "float32"}
    concepts = [model.learn(PAINTING, size=64, dtype="float32") for model in (mini, lite)]
    ours, theirs = (
        m.translate(content, concept=c, **options)
        for m, c in zip((lite, mini), concepts, strict=True)
    )
    assert ours.image == theirs.image
    assert "features" in ours.recipe.networks and "features" not in theirs.recipe.networks


@pytest.mark.usefixtures("rough_judges")
def test_matching_prepares_the_content_on_any_model_and_in_tiles(cats, monkeypatch):
    thin = vct.load(THIN, device="cpu")
    monkeypatch.setitem(thin.spec.__dict__, "resolution", 96)
    plain, matched = (
        thin.translate(*cats, **QUICK | SMALL, match_parts=on).image for on in (False, True)
    )
    assert psnr(plain, matched) < 40 and not thin.settings().match_parts


def test_photo_moves_colours_region_by_region_and_invents_nothing(lite, mini):
    dusk = np.asarray(Image.open(ROCKET), float)
    day = dusk.copy()
    day[:330] = day[:330] * (1.9, 1.2, 0.7)  # the sky warms, and the ground does not
    content = Image.open(ROCKET).resize((1920, 1281), Image.Resampling.BICUBIC)
    reference = ImageOps.mirror(Image.fromarray(day.clip(0, 255).astype(np.uint8)))
    for model in (lite, mini):
        result = model.translate(content, reference, preset="photo").image
        sky = np.asarray(result.crop((1100, 60, 1300, 500)), float)
        assert np.abs(sky.mean((0, 1)) - day[20:167, 367:433].mean((0, 1))).max() < 15
        steps = [
            np.abs(np.diff(x, axis=0))
            for x in (sky, np.asarray(content.crop((1100, 60, 1300, 500)), float))
        ]
        assert steps[0].max() <= steps[1].max() + 2 and steps[0].mean() < 2 * steps[1].mean()


@pytest.mark.filterwarnings("ignore::vct.VctWarning")
@pytest.mark.usefixtures("rough_judges")
@settings(max_examples=6)
@given(
    st.integers(1, 300),
    st.integers(1, 300),
    st.sampled_from(["L", "RGB", "RGBA"]),
    st.sampled_from(["fast", "photo"]),
    st.booleans(),
)
def test_any_shape_and_even_a_blank_picture_matches(width, height, mode, preset, blank):
    content = (
        Image.new("RGB", (width, height), "teal") if blank else small(CAT, (width, height))
    ).convert(mode)
    lite = vct.load("lite", device="cpu")
    result = lite.translate(content, small(CAT), preset=preset, size=64, polish=1).image
    assert result.size == (width, height) and np.asarray(result)[..., :3].mean() > 20


@pytest.mark.parametrize(
    ("picture", "point", "inside", "outside"),
    [
        (ROCKET, (450, 80), [(200, 60), (420, 250)], [(322, 300), (320, 420)]),
        (PHOTO, (150, 330), [(60, 330), (290, 300)], [(225, 120), (450, 60)]),
        (PHOTO, (225, 85), [(205, 130)], [(225, 35), (150, 330)]),
    ],
)
def test_a_point_selects_its_thing(lite, picture, point, inside, outside):
    mask = lite.select(picture, point)
    assert [mask.getpixel(p) for p in (point, *inside, *outside)] == [255] * (1 + len(inside)) + [
        0
    ] * len(outside)


def test_the_command_line_selects_inverts_and_saves_the_mask(lite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [
        "translate",
        str(ROCKET),
        f"--reference={PAINTING}",
        "--model=mini",
        "--preset=photo",
    ]
    command += ["--reference-select=400,100"]
    assert (
        main([*command, "--select=450,80", "--invert-mask", "--save-mask=m.png", "-o", "a.png"])
        == 0
    )
    assert (
        Image.open("m.png").tobytes() == ImageOps.invert(lite.select(ROCKET, (450, 80))).tobytes()
    )
    changed = (np.asarray(Image.open("a.png")) != np.asarray(Image.open(ROCKET))).any(2)
    assert not changed[np.asarray(Image.open("m.png")) == 0].any() and changed[400:].mean() > 0.8
    assert main([*command, "--mask=m.png", "-o", "b.png"]) == 0
    assert psnr(Image.open("a.png"), Image.open("b.png")) > 45


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": (96, 10)}, "outside the picture, of 96x80"),
        ({"select": "sky"}, "a point is"),
        ({"select": (1, 2, 3)}, "a point is"),
        ({"invert_mask": True}, "no mask or selection"),
        (
            {"mask": Image.new("L", (96, 80), 255), "invert_mask": True},
            "no white area, once inverted",
        ),
        ({"reference_select": (1, 1)}, "need one reference, not 2"),
    ],
)
def test_a_bad_selection_is_explained(mini, options, message):
    with pytest.raises(VctError, match=message):
        mini.translate(small(PHOTO), [PAINTING, CAT], **options)


def test_mini_needs_no_download_and_a_folder_can_stand_in_for_lites(lite, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no route")

    shutil.copy(lite.spec.features_file, tmp_path)
    monkeypatch.setattr(downloads.hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(downloads.hub, "model_info", refuse)
    assert vct.load("mini").translate(small(PHOTO), PAINTING, **QUICK).image.size == (96, 80)
    with pytest.raises(VctError, match=r"dinov2-small \(no route\).*--model mini"):
        vct.load("lite")
    offline = vct.load("lite", features=tmp_path, device="cpu")
    assert offline.select(CAT, (200, 150)) == lite.select(CAT, (200, 150))
    with pytest.raises(VctError, match="not DINOv2-small"):
        vct.load("lite", features=Path(vct.__file__).parent / "models/critic").select(CAT, (1, 1))
