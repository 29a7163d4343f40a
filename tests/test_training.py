"""The program that trains mini, on a few small pictures."""

import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import vct
from tests.conftest import PAINTING, PHOTO, QUICK, SHARED, relative_error, small
from training import data, distil, train
from training.designs import DESIGNS
from training.optimiser import Muon
from training.trainee import Trainee
from vct.backbone import critic

TINY = "--steps 4 --copy-from 2 --batch-pixels 8192 --codec-pairs 8 --device cpu"


@pytest.fixture(autouse=True)
def tiny_designs(monkeypatch):
    for name, design in DESIGNS.items():
        monkeypatch.setitem(DESIGNS, name, replace(design, widths=(8, 8, 16)))


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for kind, source in (("paintings", PAINTING), ("photos", PHOTO)):
        (folder / kind).mkdir()
        small(source, (288, 260)).save(folder / kind / "a.png")
        shutil.copy(
            folder / kind / "a.png", folder / kind / f"{data.HELD_OUT['tuning'][kind][0]}.png"
        )
    return folder


def trained(pictures, run, *more):
    train.main([str(pictures), str(run), *TINY.split(), *more])
    return vct.load(run / "model", device="cpu")


def test_a_resumed_run_is_the_same_run_and_its_model_translates(pictures, tmp_path):
    whole = trained(pictures, tmp_path / "whole")
    assert trained(pictures, tmp_path / "paused", "--stop-at=2").model != whole.model
    assert trained(pictures, tmp_path / "paused").model == whole.model
    assert trained(pictures, tmp_path / "other", "--seed=1").model != whole.model
    start = ["--start-from", str(tmp_path / "whole/model"), "--rate=0", "--seed=1"]
    assert trained(pictures, tmp_path / "further", *start).model == whole.model
    assert whole.translate(small(PHOTO), PAINTING, **QUICK).image.size == (96, 80)


def test_equal_weights_are_the_same_model_whatever_the_sign_of_their_zeros(tmp_path):
    model = Trainee(DESIGNS["plain"], torch.rand(8, 3, 64, 64))
    for name, tiny in (("below", -1e-9), ("above", 1e-9)):
        model.unet.conv_in.bias.data[0] = tiny
        model.export(tmp_path / name)
    assert vct.load(tmp_path / "below").model == vct.load(tmp_path / "above").model


def test_each_design_trains_another_model(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "report", lambda *_: "")
    names = [name for name in DESIGNS if name != "narrow"]
    steps = "--steps=6", "--copy-from=6"
    models = [trained(pictures, tmp_path / n, f"--design={n}", *steps).model for n in names]
    assert len({model.fingerprint for model in models}) == len(names)


def test_distilling_lowers_the_error_and_writes_a_critic(pictures, tmp_path, capsys, monkeypatch):
    def varied(crops, rng, side, every=distil.varied):
        return every(crops, rng, side)[: 1 if side > 32 else None]  # large ones only set scales

    monkeypatch.setattr(distil, "varied", varied)
    for steps in (1, 40):
        distil.main([str(pictures), str(tmp_path / "critic"), f"--steps={steps}", "--size=32"])
    first, last = (float(line.split()[2]) for line in capsys.readouterr().out.splitlines())
    assert last < 0.9 * first
    assert load_file(tmp_path / "critic").keys() == load_file(critic.WEIGHTS).keys()


def test_held_out_pictures_are_not_trained_on(pictures):
    assert [f.name for f in data.picture_files(pictures, "training", "paintings")] == ["a.png"]
    assert PAINTING.stem in data.HELD_OUT["tuning"]["paintings"]


@pytest.mark.skipif(not SHARED.exists(), reason="needs the training pictures")
@pytest.mark.parametrize("kind", ["paintings", "photos"])
def test_every_held_out_name_is_a_picture(kind):
    halves = [data.picture_files(SHARED / "pictures", split, kind) for split in data.HELD_OUT]
    assert len({*halves[0], *halves[1]}) == 16


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_muon_is_pytorchs_but_for_rounding(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = (torch.nn.Parameter(start.clone()) for _ in range(2))
    stock = torch.optim.Muon([theirs], lr=0.1, weight_decay=0.03, adjust_lr_fn="match_rms_adamw")
    muon = Muon([ours])
    muon.param_groups[0]["lr"] = 0.1
    for slope in torch.randn(4, *shape):
        ours.grad, theirs.grad = slope, slope.clone()
        muon.step()
        stock.step()
    assert relative_error(ours - start, theirs - start) < 0.05
