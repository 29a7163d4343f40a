"""Files as people save them read as a viewer shows them."""

import io
import shutil
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import piexif
import piexif.helper
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageDraw, PngImagePlugin

import vct
from tests.conftest import PHOTO, SHARED, psnr, small
from vct import VctError, VctWarning
from vct.imaging.reading import SUFFIXES, Picture, pictures_in, read_picture
from vct.imaging.tensors import to_image, to_pixels, working_size
from vct.imaging.writing import encoded

FORMATS = SHARED / "image-formats"
DEEP_GREYS = "12-bit", "32-bit", "floats-to-255", "white-is-zero"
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
    assert len(sound) > 40
    for file in sound:
        assert read_picture(file).rgb.mode == "RGB"


@needs_shared
@pytest.mark.parametrize(
    ("name", "twin", "decibels"),
    [
        *((f"exif/Portrait_{n}.jpg", "exif/Portrait_1.jpg", 22) for n in range(2, 9)),
        *((f"made/grey-{kind}.tif", "made/expected-grey.png", 55) for kind in DEEP_GREYS),
        ("made/colour-floats.tif", "made/expected-colour.png", 55),
        ("made/p3-nclx.heic", "made/expected-colour.png", 36),
        ("made/hdr-pq.HIF", "made/expected-colour.png", 33),
        ("icc/made_coffee_display_p3.jpg", "icc/made_coffee_srgb.jpg", 34),
        ("icc/made_coffee_adobe_rgb.jpg", "icc/made_coffee_srgb.jpg", 34),
    ],
)
def test_the_outside_pictures_match_their_plain_twins(name, twin, decibels):
    assert psnr(read_picture(FORMATS / name).rgb, read_picture(FORMATS / twin).rgb) > decibels


LEVELS = np.asarray(small(PHOTO))
LIGHT = np.where(LEVELS > 10, ((LEVELS / 255 + 0.055) / 1.055) ** 2.4, LEVELS / 255 / 12.92)
SRGB_PRIMARIES = [0.64, 0.33, 0.3, 0.6, 0.15, 0.06]
LINEAR = imagecodecs.cms_profile(
    "rgb", whitepoint=[0.3127, 0.329], primaries=SRGB_PRIMARIES, gamma=1
)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (LEVELS / np.float32(255), {"compression": "lzw", "predictor": True}),
        (LEVELS.astype(np.float16), {}),
        (LEVELS * 257.0, {"bigtiff": True}),
        (LEVELS * np.uint32(0x01010101), {"byteorder": ">"}),
        (np.uint16(LEVELS / 255 * 4095 + 0.5), {"bitspersample": 12}),
        (np.moveaxis(LEVELS * np.uint16(257), 2, 0), {"planarconfig": "separate"}),
        (LIGHT.astype(np.float32), {"iccprofile": LINEAR}),
        (np.rot90(LEVELS * np.uint16(257)), {"extratags": [(274, "H", 1, 6)]}),
    ],
)
def test_a_deep_tiff_equals_its_8_bit_twin(tmp_path, values, options):
    resolution = {"resolution": (300, 300), "resolutionunit": "inch"}
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", **options | resolution)
    picture = read_picture(tmp_path / "a.tif")
    assert psnr(picture.rgb, LEVELS) > 50 and picture.dpi == (300, 300)


def test_a_deep_tiffs_premultiplied_alpha_is_taken_out(tmp_path):
    values = np.dstack([LEVELS / 255, np.ones(LEVELS.shape[:2])]).astype(np.float32) * 0.4
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", extrasamples=["assocalpha"])
    picture = read_picture(tmp_path / "a.tif")
    assert psnr(picture.rgb, LEVELS) > 50 and picture.alpha.getextrema() == (102, 102)


def test_floats_with_no_clear_white_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", LEVELS / np.float32(50), photometric="rgb")
    with pytest.raises(VctError, match="leaves white unclear"):
        read_picture(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", [".avif", ".heic", ".png"])
@pytest.mark.parametrize(
    ("codes", "stored", "shown"),
    [
        ((12, 13), (234, 51, 35), (255, 0, 0)),  # sRGB's red in Display P3
        ((9, 16), (97, 97, 97), (102, 102, 102)),  # BT.2408's grey card: 38% is 26 cd/m² in both
        ((9, 18), (97, 97, 97), (102, 102, 102)),
    ],
)
def test_colours_stated_by_code_points(tmp_path, suffix, codes, stored, shown):
    file, image, (primaries, curve) = (
        tmp_path / f"a{suffix}",
        Image.new("RGB", (64, 64), stored),
        codes,
    )
    if suffix == ".avif":
        file.write_bytes(
            imagecodecs.avif_encode(np.asarray(image), 100, primaries=primaries, transfer=curve)
        )
    elif suffix == ".heic":
        image.save(
            file, quality=-1, chroma=444, color_primaries=primaries, transfer_characteristics=curve
        )
    else:
        chunks = PngImagePlugin.PngInfo()
        chunks.add(b"cICP", bytes([*codes, 0, 1]))
        image.save(file, pnginfo=chunks)
    assert read_picture(file).rgb.getpixel((9, 9)) == pytest.approx(shown, abs=4)


def test_raw_and_other_unread_files_are_named(tmp_path):
    tifffile.imwrite(tmp_path / "a.dng", LEVELS, extratags=[(50706, "B", 4, (1, 4, 0, 0))])
    (tmp_path / "b.psd").write_bytes(b"8BPS")
    shutil.copy(PHOTO, tmp_path)
    with pytest.warns(VctWarning, match=r"leaving out .*a\.dng .* and 1 more"):
        assert pictures_in([tmp_path]) == [tmp_path / PHOTO.name]
    renamed = shutil.copy(tmp_path / "a.dng", tmp_path / "a.tif")
    for file, kind in (
        (tmp_path / "a.dng", "raw"),
        (renamed, "raw"),
        (tmp_path / "b.psd", "Photoshop"),
    ):
        with pytest.raises(VctError, match=f"{kind} .*; export it"):
            read_picture(file)


@pytest.mark.parametrize("suffix", [".jpg", ".webp"])
def test_a1111s_reader_finds_the_parameters(suffix):
    saved = Image.open(io.BytesIO(encoded(small(PHOTO), Path(f"a{suffix}"), {"parameters": "été"})))
    comment = piexif.load(saved.info["exif"])["Exif"][piexif.ExifIFD.UserComment]
    assert piexif.helper.UserComment.load(comment) == "été"


def _ring():
    image = Image.new("RGBA", (128, 128), (255, 255, 255, 0))
    ImageDraw.Draw(image).ellipse((30, 30, 98, 98), outline="white", width=6)
    return image


def _speck():
    image = Image.new("RGBA", (96, 80))
    image.putpixel((40, 40), (200, 30, 30, 255))
    return image


@pytest.mark.parametrize("preset", ["fast", "photo"])
@pytest.mark.parametrize(
    "plain", [_ring(), _speck(), Image.new("RGB", (1, 1)), Image.new("RGB", (90, 70), "red")]
)
@pytest.mark.usefixtures("rough_judges")
def test_a_picture_of_one_colour_works_in_either_role(plain, preset):
    lite = vct.load("lite", device="cpu")
    options = {"size": 128, "preset": preset} | ({"polish": 2} if preset == "fast" else {})
    assert lite.translate(plain, small(PHOTO), **options).image.size == plain.size
    drawn = np.asarray(lite.translate(small(PHOTO), plain, **options).image)
    colour = np.asarray(plain.convert("RGBA")).reshape(-1, 4)
    assert np.median(drawn, (0, 1)) == pytest.approx(colour[colour[:, 3].argmax(), :3], abs=25)
