import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.conftest import PAINTING, PHOTO, ROOT, THIN, small
from vct import Concept
from vct.batch.outputs import plan
from vct.cli.main import main
from vct.result import recipe_of_picture
from vct.settings import DECLARED

MODEL = ["--model", "mini", "--size", "64"]
LEARN = [*MODEL, "--learn-steps", "1", "--learn-batch", "1"]
DRAW = [*MODEL, "--steps", "2", "--polish", "2"]
TRANSLATE = [*DRAW, "--reference", str(PAINTING)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small(PHOTO).save("a.png")


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "translate --help",
        "translate --help-all",
        "translate a.png",
        "learn a.png -o c --tokens x",
    ],
)
def test_help_and_usage_errors_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "vct", *arguments.split()]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == (0 if "--help" in arguments else 2)
    assert "vct.cli.options" in run.stderr and "torch" not in run.stderr


def shown(capsys, *arguments):
    with pytest.raises(SystemExit):
        main(list(arguments))
    return "".join(capsys.readouterr())


@pytest.mark.parametrize("command", ["translate", "learn", "sweep"])
def test_help_fits_one_screen(capsys, command):
    lines = shown(capsys, command, "--help").splitlines()
    assert len(lines) <= 23 and max(map(len, lines)) <= 80 and "--help-all" in lines[-1]


def test_help_all_has_every_setting_with_each_models_default(capsys):
    text = " ".join(shown(capsys, "translate", "--help-all").split())
    assert all("--" + name.replace("_", "-") in text for name in DECLARED)
    assert "diffusion steps (Stable Diffusion: 20, paper 50; mini and lite: 2, paper 50)" in text


def test_style_points_to_reference(capsys):
    assert "--reference" in shown(capsys, "translate", "a.png", "--style", "b.png", "-o", "c.png")


def test_a_run_shows_progress_and_no_library_noise():
    command = [sys.executable, "-m", "vct", "translate", "a.png", "-o", "b.png", *TRANSLATE, *LEARN]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = [line for line in (run.stdout + run.stderr).splitlines() if line.strip()]
    assert lines[-1] == "wrote b.png" and all(line.strip().endswith("left") for line in lines[1:-1])
    assert lines[0].startswith("mini on ")
    assert {"learning", "inverting", "translating"} <= {line.split()[0] for line in lines}


def test_learn_then_translate_equals_translating_from_the_reference(capsys):
    learn = ["learn", str(PAINTING), "-o", "c.safetensors", *LEARN]
    assert main(learn) == main(learn) == 0
    said = capsys.readouterr().err
    assert "holds the reference picture" in said and "c.safetensors is already done" in said
    assert main([*learn, "--tokens", "2"]) == 1
    assert len(Concept.load("c.safetensors").vectors) == 3

    main(["translate", "a.png", "-o", "1.png", "--concept", "c.safetensors", *DRAW])
    main(["translate", "a.png", "-o", "2.png", *TRANSLATE, *LEARN])
    assert Image.open("1.png").tobytes() == Image.open("2.png").tobytes()
    assert "learning" not in capsys.readouterr().err


def test_an_option_overrides_its_preset():
    options = ["--preset=paper", "--guidance=2", "--content-iterations=1", "--init=an oil painting"]
    assert main(["translate", "a.png", "-o", "b.png", *TRANSLATE, *LEARN, *options]) == 0
    settings = recipe_of_picture(Path("b.png")).settings
    assert (settings["guidance"], settings["steps"], settings["learn_rate"]) == (2, 2, 2e-3)


@pytest.mark.parametrize("name", ["b.png", "b.jpg"])
def test_an_output_is_left_as_done_or_replaced_only_on_request(capsys, name):
    command = ["translate", "a.png", "-o", name, *TRANSLATE]
    assert main(command) == 0
    first = Path(name).stat().st_ino, Path(name).read_bytes()
    assert main(command) == 0
    assert main([*command, "--seed=1"]) == 1
    small(PAINTING).save("a.png")
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (Path(name).stat().st_ino, Path(name).read_bytes()) == first
    assert main([*command, "--overwrite"]) == 0
    assert Path(name).read_bytes() != first[1]


@pytest.mark.parametrize("output", ["a.png", "./x/../a.png", "soft.png", "hard.png", "ref.png"])
def test_an_input_is_never_overwritten(capsys, output):
    Path("soft.png").symlink_to("a.png")
    os.link("a.png", "hard.png")
    small(PAINTING).save("ref.png")
    assert main(["translate", "a.png", "--reference=ref.png", "-o", output, "--overwrite"]) == 1
    assert "is an input" in capsys.readouterr().err


def test_a_folder_with_clashing_names_a_bad_picture_and_clutter(capsys):
    for name in ("a.jpg", "my.cat.JPG", ".hidden.png"):
        small(PHOTO).save(name)
    Path("notes.txt").write_text("?")
    Path("broken.png").write_text("?")
    command = ["translate", ".", "-o", ".", *TRANSLATE]
    assert main(command) == 1
    assert "cannot read broken.png" in capsys.readouterr().err
    results = {path.name for path in Path().iterdir() if recipe_of_picture(path)}
    assert results == {"a-jpg.png", "a-png.png", "my.cat-JPG.png"}

    Path("broken.png").unlink()
    assert main(command) == 0
    assert capsys.readouterr().err.splitlines()[-1] == "3 already done"


@given(
    st.sets(
        st.from_regex(r"[xy]/[aA.-]{0,2}(-png|-png-2)?a?\.(png|PNG|jpg)", fullmatch=True),
        min_size=2,
    )
)
def test_each_input_has_its_own_output(tmp_path_factory, names):
    root = tmp_path_factory.mktemp("inputs")
    files = [root / name for name in sorted(names)]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    pairs = plan(files, "out")
    assert len({output.name.casefold() for output in pairs.values()}) == len(files)
    assert all(out.name.startswith(f.stem) and out.suffix == ".png" for f, out in pairs.items())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("translate no.png --reference a.png -o b.png", "no.png: No such file"),
        ("translate a.png --reference no.png -o b.png", "no.png: No such file"),
        ("translate a.png --concept a.png -o b.png", "not a safetensors file"),
        ("translate a.png --concept . -o b.png", "Is a directory"),
        ("translate a.png --reference a.png -o b.xyz", "end its name in .png"),
        ("translate a.png --reference a.png -o a.png/b.png", "is not a folder"),
        ("translate . --reference a.png -o b.png", "need a folder"),
        ("translate a.png --reference a.png -o b.png --model nothing", "--model mini"),
        ("translate a.png --reference a.png -o b.png --device tpu", "no device 'tpu'"),
        ("translate a.png --reference a.png -o b.png --model mini --tokens 40", "at most 14"),
        ("learn a.png -o c.pt", "ends in .safetensors"),
    ],
)
def test_a_mistake_gets_one_line(capsys, arguments, cause):
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and [path.name for path in Path().iterdir()] == ["a.png"]


def test_a_results_settings_apply_to_another_picture_and_inspect_shows_them(capsys):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSAreaInformation: b"secret place"}
    small(PAINTING).save("secret.jpg", exif=exif)
    main(["translate", "a.png", "-o", "1.jpg", *TRANSLATE, "--strength=0.4", "--seed=5"])
    again = ["translate", str(Path("secret.jpg").resolve()), "--settings-from=1.jpg", "--seed=6"]
    assert main([*again, "--reference", str(PAINTING), "-o", "2.jpg"]) == 0
    first, second = recipe_of_picture(Path("1.jpg")), recipe_of_picture(Path("2.jpg"))
    assert second.settings == first.settings | {"seed": 6}
    assert b"secret" not in Path("2.jpg").read_bytes()

    assert main(["inspect", "2.jpg"]) == 0
    assert "  strength: 0.4\n" in capsys.readouterr().out
    assert (
        main(["inspect", "a.png"])
        == main([*again, "-o3.png", "--reference=a.png", f"--model={THIN}"])
        == 1
    )
    assert re.findall("carries no settings|made with mini", capsys.readouterr().err) == [
        "carries no settings",
        "made with mini",
    ]


def test_concepts_blend_by_the_weights_after_their_names(capsys):
    main(["learn", str(PAINTING), "-o", "c:1.safetensors", *LEARN])
    main(["learn", "a.png", str(PAINTING), "-o", "d.safetensors", *LEARN])
    blend = ["--concept=c:1.safetensors", "--concept=d.safetensors:3"]
    assert main(["translate", "a.png", "-o", "b.png", *blend, *DRAW]) == 0
    inputs = recipe_of_picture(Path("b.png")).inputs
    assert inputs["concept"].endswith("x 0.25") and inputs["concept 2"].endswith("x 0.75")
    assert main(["inspect", "d.safetensors", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["holds"]["reference pictures"] == 2


def test_subfolders_are_mirrored_on_request_and_reported_as_json(capsys):
    for name in ("sub/deep/a.png", ".git/a.png"):
        Path(name).parent.mkdir(parents=True)
        small(PAINTING).save(name)
    command = ["translate", ".", "-o", "out", "--json", *TRANSLATE]
    assert main(command) == main([*command, "--recursive"]) == main([*command, "--recursive"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["output"], line["status"]) for line in lines] == [
        ("out/a-png.png", "written"),
        ("out/a-png.png", "already done"),
        ("out/sub/deep/a-png.png", "written"),
        ("out/a-png.png", "already done"),
        ("out/sub/deep/a-png.png", "already done"),
    ]


def test_a_killed_job_is_finished_by_the_same_command_with_the_same_pictures(capsys):
    Path("in").mkdir()
    for k in range(12):
        small(PHOTO, (64 + k, 64)).save(f"in/{k:02}.png")
    command = ["translate", "in", "-o", "out", "--json", *TRANSLATE, *LEARN]
    with subprocess.Popen([sys.executable, "-m", "vct", *command], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.kill()
    before = len(list(Path("out").glob("*.png")))
    assert main(command) == 0
    statuses = [json.loads(line)["status"] for line in capsys.readouterr().out.splitlines()]
    assert 0 < before < 12 and statuses == ["already done"] * before + ["written"] * (12 - before)
    main(["translate", "in/11.png", "-o", "alone.png", *TRANSLATE, *LEARN])
    assert Path("alone.png").read_bytes() == Path("out/11-png.png").read_bytes()


@pytest.mark.parametrize("pattern", ["{}.png", "{}_mask.png", "{}.JPG.png", "mask-{}.png"])
def test_a_folder_of_masks_pairs_by_name_so_nothing_hidden_is_stored(pattern, capsys):
    Path("photos").mkdir()
    Path("masks").mkdir()
    for name, shown in (("photo1", (0, 0, 24, 64)), ("photo10", (40, 0, 64, 64))):
        picture, mask = Image.new("RGB", (64, 64), "red"), Image.new("L", (64, 64))
        picture.paste("blue", shown)
        mask.paste(255, shown)
        picture.save(f"photos/{name}.jpg", "PNG")
        mask.save("masks/" + pattern.format(name))
    command = ["learn", "photos", "--reference-mask=masks", *LEARN, "--overwrite"]
    assert main([*command, "-o", "c.safetensors"]) == 0
    stored = Concept.load("c.safetensors").references
    assert [picture.rgb.getextrema()[0] for picture in stored] == [(0, 0), (0, 0)]

    Path("masks", pattern.format("photo1")).rename("masks/other.png")
    assert main([*command, "-o", "c.safetensors"]) == 1
    assert "photo1.jpg has 0 masks" in capsys.readouterr().err


def test_one_mask_can_serve_two_references():
    small(PAINTING).save("b.png")
    Image.new("L", (96, 80), "white").save("m.png")
    masks = ["--reference-mask=m.png"] * 2
    assert main(["learn", "a.png", "b.png", *masks, "-o", "c.safetensors", *LEARN]) == 0
    assert len(Concept.load("c.safetensors").references) == 2


def test_a_folder_runs_into_itself_twice_with_names_that_differ_only_in_case(tmp_path, capsys):
    Path("a.png").rename("A.jpg")
    small(PAINTING).save(tmp_path / "a.jpg")
    command = ["translate", str(tmp_path), f"--reference={PAINTING}", "--model=mini"]
    assert [main([*command, "--preset=photo", f"--output={tmp_path}"]) for _ in "ab"] == [0, 0]
    assert len(list(tmp_path.glob("*.png"))) == len(list(tmp_path.glob("*.jpg")))
    assert "already done" in capsys.readouterr().err


def test_overwriting_keeps_a_files_permissions(tmp_path):
    (private := tmp_path / "private.png").touch(0o600)
    assert main(["pattern", "hatching", str(PHOTO), "-o", str(private), "--overwrite"]) == 0
    assert private.stat().st_size and private.stat().st_mode & 0o777 == 0o600


def test_a_reader_that_leaves_early_gets_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "vct", "inspect", ROOT / "tests/stored/format-1/result.png"]
    run = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (run.returncode, run.stderr) == (141, b"")
