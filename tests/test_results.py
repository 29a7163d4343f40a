import errno
import io
import os

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

import vct
from tests.conftest import PHOTO, small
from vct import Result, VctError, VctWarning
from vct.imaging.reading import read_picture
from vct.recipe import ModelIdentity, Recipe
from vct.result import recipe_of_picture

SETTINGS = vct.Settings(steps=7)
RECIPE = Recipe(ModelIdentity('my, "model": 猫', "sd1", "f"), {"content": "c"}, {"steps": 7})


@pytest.mark.parametrize(
    ("suffix", "kind"),
    [("png", "PNG"), ("JPG", "JPEG"), ("webp", "WEBP"), ("avif", "AVIF"), ("heic", "HEIF"),
     ("tiff", "TIFF"), ("gif", "GIF")],
)  # fmt: skip
def test_a_result_has_the_named_format_and_carries_its_recipe(tmp_path, suffix, kind):
    path = tmp_path / "new" / f"a.{suffix}"
    Result(small(PHOTO), SETTINGS, RECIPE).save(path)
    with Image.open(path) as image:
        assert (image.format, image.size) == (kind, (96, 80))
    assert recipe_of_picture(path) == RECIPE
    assert recipe_of_picture(path).model.name == RECIPE.model.name


def test_viewers_find_the_parameters(tmp_path):
    expected = (
        "<concept>\nSteps: 7, Sampler: DDIM, CFG scale: 7.5, Seed: 0, Size: 96x80, "
        r'Model: "my, \"model\": \u732b"'
    )
    for name in ("a.png", "a.jpg"):
        Result(small(PHOTO), SETTINGS, RECIPE).save(tmp_path / name)
    assert Image.open(tmp_path / "a.png").info["parameters"] == expected
    exif = Image.open(tmp_path / "a.jpg").getexif().get_ifd(ExifTags.IFD.Exif)
    assert exif[ExifTags.Base.UserComment] == b"UNICODE\0" + expected.encode("utf-16-be")


def test_a_format_without_alpha_says_so(tmp_path):
    with pytest.warns(VctWarning, match="JPEG cannot hold"):
        Result(Image.new("RGBA", (8, 8)), SETTINGS, RECIPE).save(tmp_path / "a.jpg")
    assert Image.open(tmp_path / "a.jpg").getpixel((0, 0)) == (255, 255, 255)


def test_a_truncated_or_foreign_picture_has_no_recipe(tmp_path):
    Result(small(PHOTO), SETTINGS, RECIPE).save(tmp_path / "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:5000])
    assert recipe_of_picture(tmp_path / "a.png") is None
    assert recipe_of_picture(PHOTO) is None


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "a.png").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(VctError, match=r"a\.png: No space left"):
        Result(small(PHOTO), SETTINGS, RECIPE).save(tmp_path / "a.png")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "avif", "heic", "tiff"])
def test_a_result_keeps_its_contents_dpi_and_is_tagged_as_srgb(mini, tmp_path, suffix):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    small(PHOTO).save(tmp_path / "in.jpg", dpi=(300, 240), exif=turned)
    mini.translate(tmp_path / "in.jpg", PHOTO, preset="photo", size=64).save(
        a := tmp_path / f"a.{suffix}"
    )
    with Image.open(a) as image:
        stated = image.info.get("dpi") or [image.getexif()[tag] for tag in (282, 283)]
        assert [round(x) for x in stated] == [240, 300]
        assert "sRGB" in ImageCms.getProfileDescription(io.BytesIO(image.info["icc_profile"]))
    assert read_picture(a).dpi == pytest.approx((240, 300), abs=0.01)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tiff"])
def test_no_dpi_is_made_up_and_the_tag_changes_no_colour(mini, tmp_path, suffix):
    camera = Image.Exif()
    camera[ExifTags.Base.Make] = "any"
    Image.fromarray(np.asarray(small(PHOTO))).save(file := tmp_path / f"in.{suffix}", exif=camera)
    result = mini.translate(file, PHOTO, strength=0)
    result.save(tmp_path / "a.png")
    assert "dpi" not in Image.open(tmp_path / "a.png").info
    assert read_picture(tmp_path / "a.png").rgb.tobytes() == result.image.tobytes()
