"""Files that a released version wrote keep opening, whole. Never write these files again."""

import shutil

import pytest
from PIL import Image

import vct
from tests.conftest import CAT, PAINTING, PHOTO, ROOT, psnr, small
from vct.cli.main import main

FORMAT_1 = ROOT / "tests" / "stored" / "format-1"


def test_a_format_1_concept_opens_and_translates(thin):
    concept = vct.Concept.load(FORMAT_1 / "concept.safetensors")  # which checks its checksum
    sizes = concept.vectors.shape, len(concept.adapter), concept.palette.shape
    assert sizes == ((3, 24), 152, (256, 3)) and concept.references[0].rgb.size == (72, 56)
    result = thin.translate(small(PHOTO), concept=concept, size=64, steps=2)
    assert (result.settings.learn_steps, result.settings.adapter_rank) == (2, 1)


@pytest.mark.parametrize("name", ["result.png", "result.jpg"])
def test_format_1_settings_open_and_all_still_apply(thin, name):
    recorded = vct.read_recipe(FORMAT_1 / name).settings
    settings = thin.settings(**recorded)
    assert (settings.strength, settings.prompt) == (0.5, "neige épaisse")
    assert all(getattr(settings, name) == value for name, value in recorded.items())


def test_a_concept_learned_on_mini_2_works_on_mini_and_lite(mini, lite):
    concept, content = vct.Concept.load(FORMAT_1 / "mini-2.safetensors"), small(CAT)
    assert concept.recipe.revision == 1 and concept.adapter
    ours, other = (
        m.translate(content, concept=concept, size=64, polish=0, dtype="float32")
        for m in (mini, lite)
    )
    assert ours.image == other.image
    assert psnr(ours.image, Image.open(FORMAT_1 / "mini-2.png")) > 45


def test_the_released_commands_output_is_left_alone_by_the_same_command(tmp_path, capsys):
    output = shutil.copy(FORMAT_1 / "mini-default.png", tmp_path)
    small(CAT).save(tmp_path / "cat.png")
    command = ["translate", str(tmp_path / "cat.png"), f"--reference={PAINTING}", "--model=mini"]
    assert main([*command, "--size=64", "-o", output]) == 0
    assert "is from an earlier revision" in capsys.readouterr().err
