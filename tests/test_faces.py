"""Finding faces, and keeping bold strokes off them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.conftest import PAINTING, ROOT, psnr
from vct.imaging.reading import Picture
from vct.imaging.tensors import luma, to_pixels
from vct.style.structure import BOLDEST, find_faces, spare_faces

ASTRONAUT = Image.open(ROOT / "examples/astronaut.jpg")
FEATURES = (195, 90, 255, 155)  # her eyes, nose and mouth


def faces_in(image):
    return find_faces(to_pixels(Picture(image), image.size)[0])[0, 0].numpy()


@pytest.mark.parametrize("tilt", [0, -25, 25])
def test_a_face_is_found_where_it_is_even_if_tilted(tilt):
    features = Image.new("1", ASTRONAUT.size)
    features.paste(1, FEATURES)
    found = faces_in(ASTRONAUT.rotate(tilt, Image.Resampling.BICUBIC).crop((0, 0, 400, 512)))
    assert found[np.asarray(features.rotate(tilt))[:, :400]].mean() > 0.9
    assert found.mean() < 0.15


@pytest.mark.parametrize("size", [(640, 427), (8, 8), (4000, 4), (30, 26)])
def test_a_rocket_has_no_face(size):
    assert not faces_in(Image.open(ROOT / "examples/rocket.jpg").resize(size)).any()


@given(st.integers(0, 99), st.floats(0.1, 2))
def test_strokes_are_gentle_on_a_face_and_untouched_beside_it(seed, boldness):
    content, strokes = torch.randn(2, 1, 3, 12, 16, generator=torch.Generator().manual_seed(seed))
    result, face = content + boldness * strokes, (torch.arange(16) < 8).float()
    gentle = spare_faces(result, content, face)
    assert torch.equal(gentle[..., 8:], result[..., 8:])
    assert BOLDEST / 4 < luma(gentle - content)[..., :8].abs().max() < BOLDEST + 1e-5


def test_mini_spares_the_face_and_paints_the_rest(mini):
    head, options = (
        ASTRONAUT.crop((128, 0, 320, 224)),
        {"preset": "instant", "size": 208, "polish": 8},
    )
    bold, gentle = (
        mini.translate(head, PAINTING, keep_colors=True, **options, **more).image
        for more in ({"spare_faces": 0}, {})
    )
    face, corner = (67, 90, 127, 155), (0, 0, 24, 40)
    assert psnr(gentle.crop(face), head.crop(face)) > psnr(bold.crop(face), head.crop(face)) + 3
    assert psnr(gentle.crop(corner), bold.crop(corner)) > 45
