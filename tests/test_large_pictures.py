"""Tiles, and the way back to a large picture's own size."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.conftest import PAINTING, PHOTO, psnr, small
from vct.imaging.reading import Picture
from vct.imaging.tensors import to_image, to_pixels
from vct.style import enlarging, tiles
from vct.style.enlarging import detail_gain


@given(st.integers(4, 400), st.integers(4, 400), st.sampled_from([16, 64, 128]))
def test_tiles_cover_all_fade_only_into_finished_work_and_add_little(height, width, side):
    done, parts = torch.zeros(1, 1, height, width), tiles.cut(height, width, side)
    for tile in parts:
        assert len(tile.rows) * len(tile.columns) <= tiles.SLACK * side**2
        assert (tile.of(done)[tile.fade_in(0, 1) < 1] == 1).all()
        tile.of(done).fill_(1)
        assert (tile.fade_out(done, 2)[..., -1, -1] == 1) == (tile is parts[-1])
    assert done.all()
    assert sum(len(t.rows) * len(t.columns) for t in parts) <= 1.35 * height * width


def test_tiles_leave_no_seam(mini, monkeypatch):
    monkeypatch.setitem(mini.spec.__dict__, "resolution", 256)
    grey, reports = Image.new("RGB", (480, 224), "grey"), []
    options = {"preset": "instant", "size": 328, "polish": 10, "progress": reports.append}
    result = np.asarray(mini.translate(grey, PAINTING, **options).image.convert("L"), float)
    steps = np.abs(np.diff(result)).mean(0)
    overlap, elsewhere = steps[224:256], np.r_[steps[32:192], steps[288:-32]]
    assert overlap.mean() == pytest.approx(elsewhere.mean(), rel=0.3)
    assert overlap.max() < 1.2 * elsewhere.max()
    for stage, total in {"translating": 12, "polishing": 20}.items():
        done = [r.done for r in reports if r.stage == stage]
        assert done == sorted(done) and done[-1] == total


def test_detail_returns_where_structure_was_kept_and_nowhere_else(monkeypatch):
    rng = np.random.default_rng(0)
    grain = rng.normal(0, 12, (512, 512, 1))
    content = Image.fromarray((small(PHOTO, (512, 512)) + grain).clip(0, 255).astype(np.uint8))
    seen = to_pixels(Picture(content), (128, 128))[0]
    result = seen.clone()
    result[..., 64:] = to_pixels(Picture(small(PAINTING, (64, 128))), (64, 128))[0]
    gain = Image.fromarray(detail_gain(result, seen)[0, 0].numpy())
    assert not np.asarray(gain)[:, 66:].any()
    monkeypatch.setattr(enlarging, "STRIP_PIXELS", 512 * 37)
    large = enlarging.enlarge(to_image(result), to_image(seen), gain, content)
    plain = to_image(result).resize((512, 512), Image.Resampling.LANCZOS)

    kept, repainted = (0, 0, 224, 512), (272, 0, 512, 512)
    assert psnr(large.crop(repainted), plain.crop(repainted)) > 50  # rounding; the grain is 26
    gains = [psnr(x.crop(kept), content.crop(kept)) for x in (large, plain)]
    assert gains[0] > gains[1] + 4


def test_pillows_own_limit_neither_applies_nor_changes(tmp_path, mini, monkeypatch):
    small(PHOTO).save(tmp_path / "a.tif")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 3000)
    assert mini.translate(tmp_path / "a.tif", tmp_path / "a.tif", strength=0).image.size == (96, 80)
    assert Image.MAX_IMAGE_PIXELS == 3000
