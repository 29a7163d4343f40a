import copy
import gc
import threading
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from cachetools import LRUCache, cached
from hypothesis import settings
from PIL import Image

import vct
from vct.backbone.features import Dino
from vct.imaging.tensors import digest
from vct.parts.seeing import see
from vct.style.manner import Manner

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
RUN = ROOT / "tests" / "reference-run"
THIN = RUN / "model"
SHARED = ROOT.parent / "shared"
PHOTO, PAINTING = ROOT / "examples" / "astronaut.jpg", ROOT / "examples" / "starry_night.jpg"
CAT = ROOT / "examples" / "chelsea.jpg"
QUICK = {"size": 64, "steps": 3, "learn_steps": 2, "learn_batch": 2, "dtype": "float32"}
QUICK_MINI = {"size": 64, "polish": 2, "dtype": "float32"}  # by default it learns nothing
LEARNING_MINI = QUICK_MINI | {"learn_steps": 1, "learn_batch": 1}


def pytest_collection_finish():
    gc.freeze()  # or each collection walks through all that the libraries have defined


def remembered(owner, name, key):
    """Patch a pure function so that it runs once for each key. Each caller gets its own copy."""
    function = cached(LRUCache(128), key, threading.Lock())(getattr(owner, name))
    return mock.patch.object(owner, name, lambda *arguments: copy.deepcopy(function(*arguments)))


def _weights(tensors):
    """Tells networks apart, without reading all of them."""
    return tuple((x.device, x.dtype, *x.flatten()[:2].tolist()) for x in tensors)


@pytest.fixture(scope="session", autouse=True)
def each_picture_is_judged_once():
    """Many tests load a model afresh, and show it the same few pictures at full size."""
    with (
        remembered(Dino, "__call__", lambda dino, x: (_weights(dino.weights.values()), digest(x))),
        remembered(Manner, "of", lambda critic, x: (_weights(critic.parameters()), x.digest)),
    ):
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("VCT_CACHE", str(folder))
    return folder / "concepts"


@pytest.fixture
def rough_judges(monkeypatch, request):
    """For tests that need scores and matched parts, and not good ones."""
    shared = {"lite", "mini", "thin", "score"} & set(request.fixturenames)
    assert not shared, "it would keep what it saw roughly for other tests"
    monkeypatch.setattr("vct.runtime.see", partial(see, side=224))
    monkeypatch.setattr("vct.evaluation.scores.SIDE", 128)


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
