import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from diffusers import StableDiffusionPipeline
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file

import vct
from tests.conftest import PAINTING, PHOTO, QUICK, THIN, relative_error, small
from vct import Concept, VctError, VctWarning
from vct import cache as cache_module
from vct.imaging.reading import Picture


def test_diffusers_loads_a_concept_and_reads_the_same_context(thin, backbone, tmp_path):
    concept = thin.learn(PAINTING, **QUICK)
    concept.save(tmp_path / "starry.safetensors")
    pipeline = StableDiffusionPipeline.from_pretrained(THIN)
    pipeline.load_textual_inversion(str(tmp_path / "starry.safetensors"))
    theirs, _ = pipeline.encode_prompt("<starry>", "cpu", 1, False)
    assert relative_error(backbone.embed(concept.vectors), theirs) < 1e-6


def test_a_file_gives_back_all_of_a_concept(mini, tmp_path):
    concept = mini.learn(PAINTING, **QUICK)
    concept.save(tmp_path / "unet.style.safetensors")
    loaded = Concept.load(tmp_path / "unet.style.safetensors")
    assert loaded.adapter and (loaded.digest, loaded.recipe) == (concept.digest, concept.recipe)
    with safe_open(tmp_path / "unet.style.safetensors", "pt") as file:
        header = file.metadata()
    record = json.loads(header["vct"])
    assert (record["format"], record["model"]["name"]) == (1, "mini")
    assert record["settings"]["learn_steps"] == 2 and len(header["vct.palette"].split()) == 256

    direct = mini.translate(small(PHOTO), PAINTING, **QUICK, polish=2)
    stored = mini.translate(
        small(PHOTO), concept=tmp_path / "unet.style.safetensors", **QUICK, polish=2
    )
    assert direct.image.tobytes() == stored.image.tobytes()


@pytest.mark.parametrize(("key", "shape"), [("<cat>", (64,)), ("emb_params", (4, 64))])
def test_an_embedding_from_elsewhere_translates(mini, tmp_path, key, shape):
    save_file({key: torch.full(shape, 0.02).half()}, tmp_path / "e.safetensors")
    with pytest.warns(VctWarning, match="give no style"):
        result = mini.translate(small(PHOTO), concept=tmp_path / "e.safetensors", size=64, steps=2)
    assert result.settings.tokens == (4 if len(shape) == 2 else 1)
    assert not result.settings.match_colors  # it has no palette to match


@pytest.mark.parametrize(
    ("tensors", "header", "message"),
    [
        ({"a": torch.ones(1, 24), "b": torch.ones(1, 24)}, None, "2 tensors"),
        ({"a": torch.full((1, 24), torch.nan)}, None, "not finite"),
        ({"a": torch.ones(2, 2, 24)}, None, "shape"),
        ({"a": torch.ones(1, 24)}, {"vct": '{"format": 2}'}, "newer vct"),
        ({"a": torch.ones(1, 24)}, {"vct": "{"}, "header is damaged"),
        ({"a": torch.ones(1, 768)}, None, "another family"),
        ({"a": torch.ones(76, 24)}, None, "75"),
    ],
)
def test_an_unusable_concept_is_explained(thin, tmp_path, tensors, header, message):
    save_file(tensors, tmp_path / "e.safetensors", header)
    with pytest.raises(VctError, match=message):
        thin.translate(small(PHOTO), concept=tmp_path / "e.safetensors", size=64, steps=2)


def test_a_concept_from_another_family_is_refused(mini, thin):
    with pytest.raises(VctError, match="learned on mini"):
        thin.translate(small(PHOTO), concept=mini.learn(PAINTING, **QUICK))


def test_a_learning_option_cannot_change_a_finished_concept(thin):
    with pytest.raises(VctError, match="already learned"):
        thin.translate(small(PHOTO), concept=thin.learn(PAINTING, **QUICK), tokens=5)


def learns(model=THIN, reference=PAINTING, **options):
    """Whether a new translator has to learn this concept."""
    reports = []
    vct.load(model).learn(reference, progress=reports.append, **QUICK | options)
    return bool(reports)


def test_the_cache_is_keyed_by_reference_model_and_learning_settings(tmp_path):
    assert learns()
    (tmp_path / "renamed.jpg").write_bytes(PAINTING.read_bytes())
    assert not learns(reference=tmp_path / "renamed.jpg", steps=9)
    assert learns(reference=PHOTO) and learns(seed=1) and learns(tokens=2) and learns("mini")


def test_a_damaged_cache_entry_is_learned_again(cache):
    learns()
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:50])
    with pytest.warns(VctWarning, match=entry.name):
        assert learns()
    assert not learns()


def test_the_cache_drops_its_oldest_entry_at_its_limit(cache, monkeypatch):
    learns()
    monkeypatch.setattr(cache_module, "LIMIT_BYTES", 1.5 * next(cache.iterdir()).stat().st_size)
    learns(seed=1)
    assert not learns(seed=1) and learns()


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("learned_embeds.bin", lambda v: {"<s2>": v}),
        (
            "a.pt",
            lambda v: {"string_to_param": {"*": torch.nn.Parameter(v)}, "step": 5, "name": "a"},
        ),
        ("old.pt", lambda v: {"string_to_param": torch.nn.ParameterDict({"*": v})}),
        ("xl.pt", lambda v: {"string_to_param": {"*": {"clip_g": v[:, 8:], "clip_l": v[:, :8]}}}),
    ],
)
def test_pickled_embeddings_load(tmp_path, name, contents):
    vectors = torch.arange(48.0).view(2, 24)
    torch.save(contents(vectors), tmp_path / name)
    assert torch.equal(Concept.load(tmp_path / name).vectors, vectors)


def test_a_pickles_code_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"<a>": Trap()}, tmp_path / "e.pt")
    with pytest.raises(VctError, match=r"e\.pt: .*holds code"):
        Concept.load(tmp_path / "e.pt")
    assert not (tmp_path / "sprung").exists()


def test_a_flipped_bit_is_noticed(thin, tmp_path):
    thin.learn(PAINTING, **QUICK).save(tmp_path / "c.safetensors")
    data = bytearray((tmp_path / "c.safetensors").read_bytes())
    data[-4] ^= 1
    (tmp_path / "c.safetensors").write_bytes(data)
    with pytest.raises(VctError, match=r"c\.safetensors: it is damaged"):
        Concept.load(tmp_path / "c.safetensors")


@pytest.mark.parametrize("damaged", [False, True])
def test_interrupted_learning_resumes_to_the_same_concept(cache, tmp_path, monkeypatch, damaged):
    def interrupt(report):
        if report.done == 2:
            raise KeyboardInterrupt

    options, reports = QUICK | {"learn_steps": 4}, []
    monkeypatch.setattr(cache_module, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        vct.load("mini").learn(PAINTING, progress=interrupt, **options)
    (entry,) = cache.iterdir()
    if damaged:
        entry.write_bytes(entry.read_bytes()[:-1])
    with pytest.warns(VctWarning, match=entry.name) if damaged else nullcontext():
        resumed = vct.load("mini").learn(PAINTING, progress=reports.append, **options)
    assert reports[0].done == (0 if damaged else 2) and not entry.exists()
    monkeypatch.setenv("VCT_CACHE", str(tmp_path))
    assert vct.load("mini").learn(PAINTING, **options).digest == resumed.digest


def test_two_runs_share_the_cache(cache):
    with ThreadPoolExecutor(2) as pool:
        translators = [vct.load(THIN), vct.load(THIN)]
        one, other = pool.map(lambda t: t.learn(PAINTING, **QUICK).digest, translators)
    (entry,) = cache.iterdir()
    assert one == other == Concept.load(entry).digest


def test_models_load_in_many_threads_at_once_and_leave_torch_whole():
    def load(_):
        translator = vct.load(THIN, device="cpu")
        return translator.runtime(translator.settings()).model.unet.conv_in.weight

    with ThreadPoolExecutor(4) as pool:
        first, *rest = pool.map(load, range(12))
    assert all(torch.equal(first, weight) for weight in rest)
    assert not torch.nn.Linear(1, 1).weight.is_meta


def test_a_huge_picture_in_a_concept_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    Concept(torch.ones(1, 4), references=(Picture(Image.new("RGB", (3000, 2000))),)).save(
        tmp_path / "a"
    )
    monkeypatch.delattr("PIL.PngImagePlugin.PngImageFile.load_prepare")
    monkeypatch.delattr("PIL.ImageFile.ImageFile.load_prepare")
    with pytest.raises(VctError, match="header is damaged"):
        Concept.load(tmp_path / "a")
