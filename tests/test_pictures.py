"""Files as people save them read as a viewer shows them."""

import io
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms

from tests.conftest import PHOTO, SHARED, psnr, small
from vct import VctError, VctWarning
from vct.imaging.reading import SUFFIXES, Picture, read_picture
from vct.imaging.tensors import to_image, to_pixels, working_size

FORMATS = SHARED / "image-formats"
needs_shared = pytest.mark.skipif(not FORMATS.exists(), reason="needs the outside test pictures")


@pytest.mark.parametrize(
    "name", ["a.JPG", "a.png", "a.webp", "a.avif", "a.heic", "a.tif", "a.gif", "é 猫.v2.bmp"]
)
def test_every_format(tmp_path, name):
    small(PHOTO).save(tmp_path / name)
    assert psnr(read_picture(tmp_path / name).rgb, small(PHOTO)) > 24


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_exif_rotation(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # turn a quarter clockwise to view
    small(PHOTO).rotate(90, expand=True).save(tmp_path / f"a{suffix}", exif=exif)
    assert psnr(read_picture(tmp_path / f"a{suffix}").rgb, small(PHOTO)) > 24


def test_other_modes_equal_their_8_bit_rgb(tmp_path):
    grey = small(PHOTO).convert("L")
    variants = {
        "l.png": grey,
        "p.png": grey.convert("P"),
        "deep.png": Image.fromarray(np.asarray(grey).astype(np.uint16) * 257),
        "float.tif": Image.fromarray(np.asarray(grey, np.float32) / 255),
        "cmyk.tif": grey.convert("RGB").convert("CMYK"),
    }
    for name, image in variants.items():
        image.save(tmp_path / name)
        assert read_picture(tmp_path / name).digest == Picture(grey.convert("RGB")).digest, name


def test_a_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    Image.new("RGBA", (4, 4), (200, 0, 0, 99)).save(tmp_path / "a.png", icc_profile=swapped)
    picture = read_picture(tmp_path / "a.png")
    assert picture.rgb.getpixel((0, 0)) == pytest.approx((0, 0, 200), abs=2)
    assert picture.alpha.getpixel((0, 0)) == 99


def test_an_animation_says_that_one_frame_is_used(tmp_path):
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    red.save(tmp_path / "a.gif", append_images=[blue], save_all=True)
    with pytest.warns(VctWarning, match="several frames"):
        assert read_picture(tmp_path / "a.gif").rgb.getpixel((0, 0)) == (255, 0, 0)


def _huge_png():
    encoded = io.BytesIO()
    Image.new("L", (1, 1)).save(encoded, "PNG")
    data = encoded.getvalue()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "damaged"), (PHOTO.read_bytes()[:9000], "truncated"), (_huge_png(), "500 megapixels")],
    ids=["empty", "truncated", "huge"],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, data, cause):
    (tmp_path / "bad.jpg").write_bytes(data)
    with pytest.raises(VctError, match=rf"bad\.jpg: .*{cause}"):
        read_picture(tmp_path / "bad.jpg")


@given(
    st.integers(1, 20_000), st.integers(1, 20_000), st.integers(64, 1024), st.sampled_from([4, 8])
)
def test_the_working_size_keeps_area_and_shape(width, height, side, multiple):
    w, h = working_size((width, height), side, multiple)
    assert w % multiple == h % multiple == 0 and min(w, h) >= 32
    assert w * h == pytest.approx(side**2, rel=0.2)
    if min(w, h) > 32:
        assert w / h == pytest.approx(width / height, rel=0.2)


def test_pixels_return_to_the_same_picture():
    pixels, _ = to_pixels(Picture(small(PHOTO)), (96, 80))
    assert to_image(pixels).tobytes() == small(PHOTO).tobytes()


@pytest.mark.parametrize("size", [(96, 80), (40, 32), (200, 160)])
def test_hidden_colours_do_not_reach_the_model(size):
    alpha = Image.new("L", (96, 80), 255)
    alpha.paste(0, (10, 10, 50, 60))
    painted = small(PHOTO)
    painted.paste("lime", (10, 10, 50, 60))
    one, other = (to_pixels(Picture(rgb, alpha), size)[0] for rgb in (small(PHOTO), painted))
    assert torch.equal(one, other)


@needs_shared
@pytest.mark.filterwarnings("ignore::vct.VctWarning")
def test_the_outside_pictures_all_read():
    files = [f for f in FORMATS.rglob("*") if f.suffix in SUFFIXES]
    sound = [f for f in files if not (f.parent.name == "pngsuite" and f.name.startswith("x"))]
    sound.remove(FORMATS / "made/colour-floats.tif")  # Pillow has no mode for it
    assert len(sound) > 40
    for file in sound:
        assert read_picture(file).rgb.mode == "RGB"


@needs_shared
@pytest.mark.parametrize(
    ("name", "twin", "decibels"),
    [
        *((f"exif/Portrait_{n}.jpg", "exif/Portrait_1.jpg", 22) for n in range(2, 9)),
        ("icc/made_coffee_display_p3.jpg", "icc/made_coffee_srgb.jpg", 34),
        ("icc/made_coffee_adobe_rgb.jpg", "icc/made_coffee_srgb.jpg", 34),
    ],
)
def test_the_outside_pictures_match_their_plain_twins(name, twin, decibels):
    assert psnr(read_picture(FORMATS / name).rgb, read_picture(FORMATS / twin).rgb) > decibels
