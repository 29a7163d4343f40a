"""Choosing a device, and every command on a pretended GPU in half precision."""

import shutil
from contextlib import contextmanager

import pytest
import torch

import vct
from tests.conftest import CAT, PAINTING, PHOTO, QUICK, ROOT, THIN, psnr, small
from tests.families import make_pipeline
from tests.second_device import DEVICE, SecondDevice, conv2d
from tests.test_controls import PRESETS, left_half
from tests.test_models import add_safety_checker
from vct import VctError, VctWarning
from vct.backbone.devices import choose_device
from vct.backbone.switches import shared
from vct.cli.main import main


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.nn.functional, "conv2d", conv2d)
    return SecondDevice()


def test_the_pretended_device_refuses_a_mix(gpu):
    with gpu, pytest.raises(AssertionError, match="mixes devices"):
        torch.ones(2, device=DEVICE).exp() + torch.ones(2)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("family", ["mini", "sd1", "sdxl"])
def test_each_preset_agrees_with_the_cpu(gpu, family, preset):
    model = family if family == "mini" else make_pipeline(family)
    inputs = small(PHOTO), [small(PAINTING), small(PHOTO)]
    options = PRESETS[preset] | {"mask": left_half((96, 80)), "polish": 0, "steps": 3}
    expected = vct.load(model, device="cpu").translate(*inputs, **options).image
    translator = vct.load(model)
    with gpu:
        result = translator.translate(*inputs, **options | {"dtype": "auto"})
    assert result.settings.dtype == "float16" and gpu.products
    assert psnr(result.image, expected) > 30


@pytest.mark.parametrize(
    "command",
    [
        "translate {cat} --reference {panda} --model lite --reference-select 300,200",
        "translate {examples}/hopper.jpg --reference {examples}/tanguy.jpg --model lite --polish 1",
        "translate {cat} --reference {painting} --model lite --preset photo",
        "translate {cat} --reference {painting} --model {checked} --steps 2 --learn-steps 1",
        "learn {painting} --model mini --learn-steps 1 --learn-batch 1 -o {out}.safetensors",
        "sweep {cat} --reference {painting} --model mini --polish 2 --vary stroke-size=1,2",
        "evaluate {cat} --content {cat} --reference {painting}",
    ],
)
@pytest.mark.usefixtures("rough_judges")
def test_each_command_runs_on_it(gpu, tmp_path, command):
    small(CAT).save(tmp_path / "cat.png")
    add_safety_checker(checked := shutil.copytree(THIN, tmp_path / "model"), threshold=2)
    paths = {"cat": tmp_path / "cat.png", "out": tmp_path / "out", "examples": ROOT / "examples"}
    paths["panda"] = ROOT / "examples/red_panda.jpg"
    name, *words = (w.format(painting=PAINTING, checked=checked, **paths) for w in command.split())
    usual = [] if name == "evaluate" else ["--size=64", f"--output={tmp_path / 'out.png'}"]
    with gpu:
        assert main([name, *usual, *words]) == 0
    assert gpu.products


@pytest.fixture
def cards(monkeypatch):
    def fit(count, fault=None):
        def ones(*_, **__):
            if fault:
                raise RuntimeError(fault)
            return torch.zeros(1)

        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(shutil, "which", lambda _: None)

    return fit


def test_the_best_device_present_is_chosen(cards, monkeypatch):
    cards(0)
    assert choose_device().type == "cpu"
    with pytest.raises(VctError, match="no device 'cuda' here, only cpu"):
        choose_device("cuda")
    cards(2)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device() == torch.device("cuda:0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert choose_device().type == "mps"


def test_a_card_that_cannot_be_used_is_explained(cards, monkeypatch):
    cards(1, "CUDA error: no kernel image is available")
    with pytest.warns(VctWarning, match="no kernel image.*using the CPU"):
        assert choose_device().type == "cpu"
    with pytest.raises(VctError, match="cannot run on cuda:0"):
        choose_device("cuda")
    cards(0)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.warns(VctWarning, match="NVIDIA card here, but this PyTorch is for CPUs only"):
        assert choose_device().type == "cpu"


def test_on_cuda_stable_diffusion_learns_as_the_paper_does(cards):
    cards(1)
    ours = vct.load(THIN).settings()
    assert (ours.learn_steps, ours.learn_batch, ours.anneal, ours.steps) == (200, 4, False, 20)
    assert vct.load("mini").settings().learn_steps == 0
    assert vct.load(THIN, device="cpu").settings().learn_steps == 90


def test_running_out_of_main_memory_is_a_message(mini, monkeypatch):
    monkeypatch.setattr("vct.pipeline.translate", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(VctError, match="not enough memory"), pytest.warns(VctWarning):
        mini.translate(small(PHOTO), PAINTING, **QUICK)


def test_a_shared_switch_holds_until_its_last_user_leaves():
    events = []

    @shared
    @contextmanager
    def switch():
        events.append("on")
        yield
        events.append("off")

    first, second = switch(), switch()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert events == ["on"]
    with switch():
        assert events == ["on", "off", "on"]
