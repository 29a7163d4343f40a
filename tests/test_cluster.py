"""Folders on a real Ray instance, on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil
import pytest
from PIL import Image

from tests.conftest import CAT, PAINTING, PHOTO, psnr, small
from vct.batch import cluster
from vct.cli.main import main
from vct.errors import VctError


def test_two_workers_give_one_processs_pictures_though_one_is_killed(tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for k in range(10):
        small(PHOTO, (64 + k, 64)).save(f"in/{k:02}.png")
    Path("in/bad.png").write_text("?")
    command = ["translate", "in", "--reference", str(PAINTING), "--model=mini", "--size=64"]
    command += ["--polish=3", "--learn-steps=1", "--learn-batch=1", "--dtype=float32", "--json"]
    on_ray = [sys.executable, "-m", "vct", *command, "-o", "ray", "--ray", "--workers=2"]
    with subprocess.Popen(on_ray, stdout=subprocess.PIPE) as job:
        lines = [job.stdout.readline()]
        family = psutil.Process(job.pid).children(recursive=True)
        workers = [p for p in family if p.is_running() and "Worker)" in " ".join(p.cmdline())]
        assert not any(
            "dashboard/dashboard.py" in " ".join(p.cmdline()) for p in family if p.is_running()
        )
        listening = [c for p in workers for c in p.net_connections() if c.status == "LISTEN"]
        workers[0].kill()
        lines += job.stdout.readlines()
    assert len(workers) == 2 and {c.laddr.ip.removeprefix("::ffff:") for c in listening} == {
        "127.0.0.1"
    }
    failed = [line["content"] for line in map(json.loads, lines) if line["status"] == "failed"]
    assert (job.returncode, len(lines), failed) == (1, 11, ["in/bad.png"])
    assert len(list(cache.iterdir())) == 1

    assert main([*command, "-o", "alone"]) == 1
    for alone in Path("alone").iterdir():
        assert psnr(Image.open(alone), Image.open("ray" / Path(alone.name))) > 50


def test_lite_draws_a_folder_on_ray_as_it_does_here(lite, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    small(CAT, (180, 120)).save("in/a.png")
    command = ["translate", "in", f"--reference={CAT.with_name('red_panda.jpg')}", "--model=lite"]
    command += ["--size=128", "--dtype=float32"]
    assert main([*command, "-o", "here"]) == 0
    subprocess.run([sys.executable, "-m", "vct", *command, "--ray", "-o", "ray"], check=True)
    on_ray = Image.open("ray/a-png.png")
    assert psnr(on_ray, Image.open("here/a-png.png")) > 50
    assert psnr(on_ray, Image.open("in/a.png")) < 20


def test_a_named_card_is_the_only_one_that_a_local_ray_sees(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"CUDA_VISIBLE_DEVICES": "4,6"})
    monkeypatch.setattr("ray.init", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(VctError, match="give --device cuda"):
        cluster.run(None, {"device": "cuda:1"}, {}, print, "127.0.0.1:1", None)
    with pytest.raises(KeyboardInterrupt):
        cluster.run(None, {"device": "cuda:1"}, {}, print, "local", None)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "6"
