"""What shows in print: sharpness, stroke size, stains, rims, bands, halos, flat art and seeds."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.ndimage import minimum_filter
from skimage.feature import canny, match_template

import vct
from benchmarks import flaws
from tests.conftest import CAT, PAINTING, PHOTO, QUICK, psnr, small
from tests.test_controls import left_half
from tests.test_polish import strongest_wave
from vct.evaluation.patterns import ProceduralStyle, restyled
from vct.imaging.reading import Picture, cut_out
from vct.style import printing
from vct.style.borrowing import Source
from vct.style.printing import enlarge_in_paint

COFFEE, SIDE = PHOTO.with_name("coffee.jpg"), 192
NIGHT, PORTRAIT = Image.open(PAINTING), small(PHOTO, (SIDE, SIDE))
GREY = Image.new("RGB", (100, 100), "grey")


@pytest.fixture(scope="module")
def draw(mini):
    def drawn(content, reference, **options):
        return mini.translate(content, reference, **{"size": SIDE, "polish": 15} | options).image

    return drawn


@pytest.fixture(scope="module")
def proof(draw):
    return draw(PORTRAIT, NIGHT)


def test_a_print_is_as_sharp_as_its_reference_and_its_proof_predicts_it(draw, proof):
    large = PORTRAIT.resize((5 * SIDE, 5 * SIDE), Image.Resampling.LANCZOS)
    checks = 12 * (np.indices(large.size).sum(0) % 2 - 0.5)[..., None]
    result = draw(Image.fromarray((large + checks).clip(0, 255).astype(np.uint8)), NIGHT)
    assert 0.5 < flaws.finest_octave(result) / flaws.finest_octave(NIGHT) < 1.5
    assert abs((np.asarray(result) * checks).mean() / (checks**2).mean()) < 0.02
    assert flaws.coarse_gap(result, proof, 48) < 0.5 * flaws.coarse_gap(
        draw(PORTRAIT, NIGHT, seed=1), proof, 48
    )


def test_any_model_borrows_detail_unless_its_concept_holds_no_picture(thin):
    content, concept = GREY.resize((400, 400)), thin.learn(NIGHT, **QUICK)
    borrowed, plain = (
        flaws.finest_octave(thin.translate(content, **QUICK, **given).image)
        for given in ({"reference": NIGHT}, {"concept": concept})
    )
    assert plain < 1 and borrowed > 3


def test_a_saved_concept_prints_as_its_reference_does(mini, tmp_path):
    mini.learn(PAINTING, size=64).save(tmp_path / "a.safetensors")
    draw = partial(mini.translate, PORTRAIT, size=64, polish=1)
    assert draw(concept=vct.Concept.load(tmp_path / "a.safetensors")).image == draw(PAINTING).image


def test_borrowed_paint_has_no_repeats_and_its_strips_leave_no_trace(monkeypatch):
    sources = [Source(Picture(NIGHT), 0.3, 1)]
    whole = enlarge_in_paint(GREY, (400, 400), sources)
    grey = np.asarray(whole.convert("L"), float)
    assert (match_template(grey, grey[176:224, 176:224]) > 0.6).sum() < 6
    on_joins, between = (np.abs(np.diff(grey))[:, k::16].mean() for k in (7, 15))
    assert on_joins == pytest.approx(between, rel=0.15)

    whole = enlarge_in_paint(PORTRAIT, (700, 700), sources)
    monkeypatch.setattr(printing, "STRIP_PIXELS", 5000)
    assert psnr(enlarge_in_paint(PORTRAIT, (700, 700), sources), whole) > 45


def test_nothing_is_borrowed_from_what_a_mask_hides():
    half = NIGHT.copy()
    half.paste("grey", (0, 0, half.width // 2, half.height))
    sources = [Source(cut_out(half, left_half(half.size)), 0.3, 1)]
    assert psnr(enlarge_in_paint(GREY, (300, 300), sources), GREY.resize((300, 300))) > 55


@given(*[st.integers(1, 500)] * 2, *[st.integers(1, 90)] * 2, st.booleans())
def test_a_flat_colour_enlarges_to_itself_at_any_shape(width, height, across, down, is_cut):
    flat = Image.new("RGB", (across, down), "teal")
    source = Source(
        cut_out(flat, Image.new("L", flat.size, 255)) if is_cut else Picture(flat), 1, 1
    )
    size = width + 40, height + 40
    large = enlarge_in_paint(flat.resize((32, 36)), size, [source])
    assert large.size == size and large.getcolors() == [(size[0] * size[1], (0, 128, 128))]


@pytest.mark.parametrize("stroke_size", [0.6, 2])
def test_stroke_size_scales_strokes(draw, stroke_size):
    style = ProceduralStyle.draw(5, "hatching")
    reference = restyled(style, COFFEE).crop((200, 100, 200 + SIDE, 100 + SIDE))
    result = draw(PORTRAIT, reference, stroke_size=stroke_size)
    shrink = max(stroke_size, 1)
    spacing, _ = strongest_wave(result.resize((SIDE // shrink, SIDE // shrink)))
    assert result.size == PORTRAIT.size
    assert shrink * spacing == pytest.approx(stroke_size * style.spacing, rel=0.12)


def test_a_result_stays_within_the_references_colours(draw, proof):
    assert np.ptp(np.asarray(draw(PORTRAIT, NIGHT.convert("L"))), axis=2).max() <= 1
    sepia = ImageOps.colorize(NIGHT.convert("L"), (40, 10, 0), (255, 240, 200))
    assert flaws.stain(draw(PORTRAIT, sepia), sepia) < 2.5
    assert flaws.stain(proof, NIGHT) < 4


def test_there_is_no_rim_no_banding_and_no_halo(draw, proof):
    assert flaws.rim(proof) < 1.25
    assert flaws.bands(draw, NIGHT, SIDE) < 2
    assert flaws.halo(draw, NIGHT, SIDE) > 0.7


def test_a_duotone_does_not_force_its_shares_of_light_and_dark(draw):
    assert flaws.duotone_error(draw, PORTRAIT, small(CAT, (SIDE, SIDE))) < 0.6


def test_a_poster_gives_flat_fields_and_a_drawing_bare_paper(draw):
    poster = restyled(ProceduralStyle.draw(3, "poster"), PHOTO)
    assert flaws.mottle(draw, poster, SIDE) < 2 < flaws.mottle(draw, NIGHT, SIDE)
    grey = np.asarray(PORTRAIT.resize((384, 384)).convert("L"), float)
    drawing = Image.fromarray(np.where(canny(grey / 255, 2), 30, 245).astype(np.uint8))
    content, distance = flaws.shapes_on_sky(SIDE)
    result = np.asarray(draw(content, drawing).convert("L"))
    assert np.quantile(result[distance > 8], 0.01) > 230
    assert np.median(minimum_filter(result, 5)[distance == 1]) < 100


def test_seeds_differ_and_a_resaved_picture_does_not(draw, proof):
    again = flaws.coarse_gap(draw(flaws.resaved(PORTRAIT), NIGHT), proof, 48)
    others = [flaws.coarse_gap(draw(PORTRAIT, NIGHT, seed=k), proof, 48) for k in (1, 2)]
    assert again < 3 and min(others) > 6
