from collections import Counter

import pytest
from PIL import Image

import vct
from tests.conftest import PAINTING, PHOTO, QUICK, THIN, small
from vct import Sweep, VctError
from vct.cli.main import main


def test_a_sweep_learns_and_inverts_each_thing_once_and_matches_single_runs(thin):
    contents, references, starts = [small(PHOTO), small(PAINTING)], [PAINTING, PHOTO], Counter()
    vary = {"guidance": [1, 4], "steps": [2, 3]}
    options = {name: value for name, value in QUICK.items() if name != "steps"}
    sweep = Sweep(vct.load(THIN), contents, references, vary, **options)
    results = dict(sweep.results(lambda r: starts.update([r.stage] * (r.done == 0))))
    assert starts == {"learning": 2, "inverting": 4, "translating": 16, "enlarging": 16}
    alone = thin.translate(contents[1], references[0], guidance=4, steps=2, **options)
    assert results[1, 0, (4, 2)].image.tobytes() == alone.image.tobytes()


def test_references_go_down_and_contents_across(mini):
    red, green, blue = (Image.new("RGB", (32, 32), colour) for colour in ("red", "lime", "blue"))
    grid = Sweep(mini, [red, green], [blue], cell=32, strength=0).draw().image
    rows = [[grid.getpixel((20 + 38 * x, 45 + 38 * y)) for x in range(3)] for y in range(2)]
    assert rows[0] == [(255, 255, 255), (255, 0, 0), (0, 255, 0)]
    assert rows[1] == [(0, 0, 255), (255, 0, 0), (0, 255, 0)]


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"tokens": [3, 70]}, "at most 14"),
        ({"seed": range(2000)}, "1024 cells"),
        ({"seed": []}, "1 to 1024"),
        ({"size": [64]}, "both varied and fixed"),
    ],
)
def test_every_cell_is_checked_before_any_work(mini, vary, message):
    with pytest.raises(VctError, match=message):
        Sweep(mini, [PHOTO], [PAINTING], vary, size=64)


def test_a_grid_is_left_as_done_and_typed_text_never_becomes_a_path(tmp_path, capsys):
    command = ["sweep", str(PHOTO), "--reference", str(PAINTING), "--model", "mini", "--size=64"]
    command += [
        "--learn-steps=1",
        "--learn-batch=1",
        "--polish=1",
        "-o",
        str(tmp_path / "grid.jpg"),
    ]
    varied = [
        "--vary",
        "init=../../up,a",
        "--vary",
        "match-colors=on",
        "--results",
        str(tmp_path / "r"),
    ]
    assert main(command + varied) == main(command + varied) == 0
    assert "already done" in capsys.readouterr().err
    assert [file.parent.name for file in tmp_path.rglob("*.png")] == ["r", "r"]
    assert main([*command, "--vary", "seed=1,2"]) == 1
