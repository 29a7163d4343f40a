"""Each score sees what it claims to."""

import json
import math
from dataclasses import replace

import pytest
import torch
from PIL import Image, ImageFilter
from transformers import AutoModelForImageClassification, Dinov2Model

import vct
from tests.conftest import PAINTING, PHOTO, ROOT, THIN, relative_error, small
from vct.backbone.features import for_imagenet
from vct.cli.main import main
from vct.evaluation.patterns import ProceduralStyle, restyled
from vct.evaluation.scores import STRUCTURE_MODEL, TEXTURE_MODEL
from vct.imaging.reading import read_picture
from vct.imaging.tensors import to_image, to_pixels
from vct.style.palette import find_palette, match_colours

CAT = ROOT / "examples" / "chelsea.jpg"


@pytest.fixture(scope="module")
def score():
    return vct.Scorer("cpu")


def recoloured(picture, like):
    pixels, other = (to_pixels(p, p.rgb.size) for p in map(read_picture, (picture, like)))
    return to_image(match_colours(*pixels, find_palette(*other)))


@torch.no_grad()
def test_the_networks_are_the_librarys(score):
    pixels, _ = to_pixels(read_picture(CAT), (98, 70))
    resnet = AutoModelForImageClassification.from_pretrained(TEXTURE_MODEL, use_kernels=False)
    dino = Dinov2Model.from_pretrained(STRUCTURE_MODEL, use_kernels=False)
    stages = resnet(pixels, output_hidden_states=True).hidden_states[1:3]
    tokens = dino(for_imagenet(pixels), output_hidden_states=True).hidden_states[6][0, 1:]
    ours = *score.resnet(pixels), score.dino.after(pixels, 6)
    assert max(map(relative_error, ours, (*stages, tokens))) < 1e-5


def test_each_score_sees_its_own_thing_only(score):
    same, copy = score(PHOTO, PHOTO, PAINTING), score(PAINTING, PHOTO, PAINTING)
    tinted = score(recoloured(PHOTO, PAINTING), PHOTO, PAINTING)
    strokes = score(recoloured(PAINTING, PHOTO), PHOTO, PAINTING)
    assert (same.structure, copy.palette, copy.texture) == pytest.approx((0, 0, 0), abs=1e-5)
    assert copy.structure > 0.4 and tinted.structure < 0.1
    assert tinted.palette < 0.25 * same.palette and strokes.palette > 0.8 * same.palette
    assert tinted.texture > 0.8 * same.texture and strokes.texture < 0.5 * same.texture


def test_neither_noise_nor_blur_passes_for_brushwork(score):
    tinted = recoloured(PHOTO, PAINTING)
    noisy = Image.blend(tinted, Image.effect_noise(tinted.size, 60).convert("RGB"), 0.3)
    fakes = [score(x, PHOTO, PAINTING).texture for x in (noisy, tinted.filter(ImageFilter.BLUR))]
    assert min(fakes) > 0.8 * score(tinted, PHOTO, PAINTING).texture


def test_the_answer_score_sees_direction_spacing_and_palette_but_not_phase(score):
    style = ProceduralStyle.draw(1, "hatching")
    answer = restyled(style, PHOTO)

    def distance(result):
        return score(result, PHOTO, restyled(style, CAT), answer).answer

    mirrored = Image.open(PHOTO).rotate(180)  # the same stripes, in another phase
    wrong = {
        "angle": style.angle + math.pi / 2,
        "spacing": style.spacing * 1.6,
        "palette": ProceduralStyle.draw(2).palette,
    }
    right = distance(restyled(style, mirrored).rotate(180))
    assert all(
        distance(restyled(replace(style, **{k: v}), PHOTO)) > 3 * right for k, v in wrong.items()
    )


@pytest.mark.usefixtures("rough_judges")
def test_evaluate_pairs_a_sweeps_results_with_their_inputs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    small(PHOTO).save("a.png")
    assert main(["pattern", "dots", str(CAT), "-o", "dots.png"]) == 0
    inputs = ["--reference", "dots.png", str(PAINTING)]
    quick = "--model mini --preset instant --size 64 --polish 2 --vary strength=0,1 -o grid.png"
    assert main(["sweep", "a.png", *inputs, *quick.split(), "--results", "cells"]) == 0
    command = ["evaluate", "cells", "--content", "a.png", str(CAT), *inputs]
    assert main([*command, "--json", "s.json", "--sheet", "s.png"]) == 0

    report = json.loads((tmp_path / "s.json").read_text())
    assert [("answer" in r["scores"], r["content"]) for r in report["results"]] == [
        (r["reference"] == "dots.png", "a.png") for r in report["results"]
    ]
    last = report["results"][-1]
    score = vct.Scorer("cpu")
    assert last["scores"]["texture"] == score(last["result"], "a.png", last["reference"]).texture
    assert report["means"]["strength 0.0"]["structure"] == pytest.approx(0, abs=1e-5)
    assert "mean of strength 1.0" in capsys.readouterr().out and Image.open("s.png").width > 1000

    assert main([*command, "--json", "s.json"]) == main(command[:-1]) == 1
    assert "is not among those given" in capsys.readouterr().err


@pytest.mark.usefixtures("rough_judges")
def test_the_checkup_reports_each_application_in_each_preset(tmp_path, capsys):
    assert main(["check", f"--model={THIN}", "--size=64", "--shorten=0.005", f"-o{tmp_path}"]) == 0
    report = (tmp_path / "report.md").read_text()
    rows = [line.split(" | ") for line in report.splitlines()[4:]]
    assert [row[1] for row in rows] == ["fast", "paper"] * 3 and report in capsys.readouterr().out
    assert all(float(row[3]) > 0 < float(row[4]) for row in rows) and "0.005 of the steps" in report
    assert Image.open(tmp_path / "sheet.jpg").width > 6 * 384
