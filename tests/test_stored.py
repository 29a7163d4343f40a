"""Files that a released version wrote keep opening, whole. Never write these files again."""

import shutil

import pytest
from PIL import Image

import vct
from benchmarks.flaws import coarse_gap
from tests.conftest import CAT, PAINTING, PHOTO, ROOT, psnr, small
from vct.cli.main import main
from vct.imaging.reading import read_picture
from vct.studio.history import History
from vct.studio.shelf import Shelf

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
    released = Image.open(FORMAT_1 / "mini-2.png")
    assert coarse_gap(ours.image, released) < 0.3 * coarse_gap(content, released)


def test_its_tokens_and_adapter_draw_what_they_did_when_released(mini):
    """Without the stages that have changed since."""
    off = {"match_colors": False, "patches": 0, "hold_edges": False, "spare_faces": 0, "polish": 0}
    options = {"concept": FORMAT_1 / "mini-2.safetensors", "size": 64, "dtype": "float32", **off}
    result = mini.translate(small(CAT, (64, 64)), steps=5, self_attention=0, **options)
    assert psnr(result.image, Image.open(FORMAT_1 / "mini-2-plain.png")) > 45


def test_the_released_commands_output_is_left_alone_by_the_same_command(tmp_path, capsys):
    output = shutil.copy(FORMAT_1 / "mini-default.png", tmp_path)
    small(CAT).save(tmp_path / "cat.png")
    command = ["translate", str(tmp_path / "cat.png"), f"--reference={PAINTING}", "--model=mini"]
    assert main([*command, "--size=64", "-o", output]) == 0
    assert "is from an earlier revision" in capsys.readouterr().err


def test_a_format_1_shelf_opens():
    shelf = Shelf(FORMAT_1 / "shelf")
    (entry,) = shelf.entries()
    assert (entry.name, entry.exports) == ("Nuit étoilée", ["embedding", "lora"])
    concepts = map(
        vct.Concept.load, (shelf.file(entry.id, ".safetensors"), FORMAT_1 / "concept.safetensors")
    )
    assert len({concept.digest for concept in concepts}) == 1


def test_a_format_1_history_opens_with_its_pictures():
    history = History(FORMAT_1 / "history", most_bytes=1e9)
    (job,) = history.jobs()
    recipe = vct.read_recipe(history.result(job.id))
    assert (job.starred, job.settings["strength"]) == (True, recipe.settings["strength"])
    assert (
        read_picture(history.uploads.folder / job.order.content.id).digest
        == recipe.inputs["content"]
    )
