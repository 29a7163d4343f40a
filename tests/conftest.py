import copy
import gc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import xxhash
from cachetools import LRUCache
from hypothesis import settings
from PIL import Image

import vct
from vct.backbone.features import Dino

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
RUN = ROOT / "tests" / "reference-run"
THIN = RUN / "model"
SHARED = ROOT.parent / "shared"
PHOTO, PAINTING = ROOT / "examples" / "astronaut.jpg", ROOT / "examples" / "starry_night.jpg"
CAT = ROOT / "examples" / "chelsea.jpg"
QUICK = {"size": 64, "steps": 3, "learn_steps": 2, "learn_batch": 2, "dtype": "float32"}
QUICK_MINI = QUICK | {"polish": 3}  # which on another model would turn polishing on


def pytest_collection_finish():
    gc.freeze()  # or each collection walks through all that the libraries have defined


@pytest.fixture(scope="session", autouse=True)
def dino_sees_each_picture_once():
    """Many tests load `lite` afresh, and show it the same few pictures."""
    seen, look = LRUCache(64), Dino.__call__

    def remembering(dino, pixels):
        key = dino.device, pixels.shape, xxhash.xxh3_128_digest(pixels.numpy().tobytes())
        if key not in seen:
            seen[key] = look(dino, pixels)
        return copy.deepcopy(seen[key])

    with mock.patch.object(Dino, "__call__", remembering):
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("VCT_CACHE", str(folder))
    return folder / "concepts"


@pytest.fixture(scope="session")
def thin():
    """Stable Diffusion 1.5's topology with few, random weights."""
    return vct.load(THIN, device="cpu")


@pytest.fixture(scope="session")
def backbone(thin):
    return thin.runtime(thin.settings(dtype="float32")).model


@pytest.fixture(scope="session")
def mini():
    return vct.load("mini", device="cpu")


@pytest.fixture(scope="session")
def lite():
    return vct.load("lite", device="cpu")


def psnr(a, b):
    error = np.mean((np.asarray(a, float) - np.asarray(b, float)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-10))


def relative_error(ours, theirs):
    return ((ours - theirs).norm() / theirs.norm()).item()


def small(path, size=(96, 80)):
    with Image.open(path) as image:
        return image.resize(size, Image.Resampling.LANCZOS)
