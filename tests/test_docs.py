"""The docs' examples run, at a small size, with the thin model standing in for the hub's."""

import re
import shlex
import shutil

import pytest
from diffusers import StableDiffusionPipeline
from PIL import Image, ImageOps

from tests.conftest import ROOT, THIN
from vct import translator
from vct.backbone import sources
from vct.backbone.spec import ModelSpec
from vct.cli.main import main
from vct.settings import resolve

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def quickly(defaults, options, earlier):
    full = resolve(defaults, options, earlier)
    most = {"size": 64, "steps": 2, "learn_steps": 1, "learn_batch": 1, "content_iterations": 1}
    most["polish"] = 1
    return resolve(
        defaults, options | {n: min(getattr(full, n), v) for n, v in most.items()}, earlier
    )


@pytest.fixture(scope="module")
def small_examples(tmp_path_factory):
    folder = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("small") / "examples")
    for file in folder.glob("*.jpg"):
        ImageOps.contain(Image.open(file), (96, 96)).save(file)
    return folder


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
@pytest.mark.usefixtures("rough_judges")
def test_a_pages_examples_run_in_order(page, small_examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = EXAMPLE.findall(page.read_text())
    names_pixels = any("select" in code for _, code in examples)
    (tmp_path / "examples").symlink_to(ROOT / "examples" if names_pixels else small_examples)
    monkeypatch.setattr(translator, "resolve", quickly)
    monkeypatch.setattr(sources, "fetch", lambda repo, *_: ModelSpec(repo, THIN))
    stock = StableDiffusionPipeline.from_pretrained
    monkeypatch.setattr(StableDiffusionPipeline, "from_pretrained", lambda _: stock(THIN))
    for language, code in examples:
        if language == "python":
            exec(code, {})
            continue
        for line in code.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert (program, main(arguments)) == ("vct", 0), line
    assert list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
