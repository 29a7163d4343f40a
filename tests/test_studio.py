"""The studio's page, in a real browser."""

import os
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import vct
from tests.conftest import CAT, PAINTING, PHOTO, small
from tests.studio import QUICK, Client, running
from vct.imaging.reading import read_picture

BROWSER = os.environ.get("CHROMIUM") or shutil.which("chromium")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
TRAP = "<img src=x onerror=alert(1)>../../x"
DROP = """([zone, name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    const event = zone ? new DragEvent('drop', {dataTransfer, bubbles: true})
        : new ClipboardEvent('paste', {clipboardData: dataTransfer, bubbles: true});
    document.querySelector(zone || 'body').dispatchEvent(event);
}"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("studio")


@pytest.fixture(scope="module")
def address(home):
    with running(home) as found:
        yield found


@pytest.fixture(scope="module")
def browser():
    if not BROWSER:
        pytest.skip("the studio's page is untested: there is no chromium on PATH or in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=OFFLINE)


@pytest.fixture
def blank(browser):
    """A tab that may not fail, be told to run a script, or ask another host."""
    context, faults = browser.new_context(), []
    page = context.new_page()
    own = "http://127.0.0.1:", "blob:"
    context.on("request", lambda r: r.url.startswith(own) or faults.append(r.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda d: (d.type == "confirm" or faults.append(d), d.accept()))
    yield page
    context.close()
    assert not faults


@pytest.fixture
def page(blank, address, home):
    for folder in ("history/jobs", "shelf"):
        shutil.rmtree(home / folder, ignore_errors=True)
    blank.goto(address)
    return prepared(blank)


def prepared(page):
    page.get_by_role("button", name="chelsea", exact=True).click()
    expect(page.locator("#reference-pick")).to_contain_text("starry_night.jpg")
    page.get_by_text("More settings").click()
    set_values(page, **QUICK)
    return page


def set_values(page, **values):
    for name, value in values.items():
        page.locator(f"#setting-{name}").fill(str(value))


def translate(page):
    page.locator("#translate").click()
    expect(page.locator("#badge")).to_have_text("Result")


def downloaded(page):
    with page.expect_download() as download:
        page.locator("#download").click()
    return download.value.path()


def downloaded_setting(page, name):
    return vct.read_recipe(downloaded(page)).settings[name]


def drop(page, zone, file):
    page.evaluate(DROP, [zone, file.name, list(file.read_bytes())])


def test_a_result_is_the_controls_own_or_is_marked_as_earlier(page):
    badge, dial = page.locator("#badge"), page.locator("#setting-strength-slider")
    translate(page)
    dial.press("ArrowLeft")
    expect(badge).to_have_text("Earlier result")
    expect(page.locator("#download")).to_have_text("Download earlier")
    translate(page)
    assert downloaded_setting(page, "strength") == 0.65
    dial.press("ArrowRight")
    assert downloaded_setting(page, "strength") == 0.7
    page.locator("#setting-preset").select_option("photo")
    expect(badge).to_have_text("Earlier result")
    expect(page.locator("#setting-size")).to_have_value("64")  # an advanced setting is kept


def test_what_changes_during_a_run_does_not_claim_its_result(page):
    set_values(page, polish=150)
    page.locator("#translate").click()
    expect(page.locator("#history .tile")).to_have_count(1)
    set_values(page, strength=0.4)
    page.get_by_role("button", name="coffee", exact=True).click()
    expect(page.locator("#history .pictured")).to_have_count(1)
    expect(page.locator("#download")).to_be_hidden()
    page.locator("#history .tile").click()
    expect(page.locator("#badge")).to_have_text("Result")
    expect(page.locator("#content-pick")).to_contain_text("chelsea.jpg")
    expect(page.locator("#setting-strength")).to_have_value("0.7")


def test_cancelling_puts_the_last_finished_result_back(page):
    translate(page)
    finished = page.locator("#after").get_attribute("src")
    set_values(page, polish=2000, size=256)
    page.locator("#translate").click()
    expect(page.locator("#badge")).to_have_text("Sketch")
    expect(page.locator("#download")).to_be_hidden()
    page.locator("#cancel").click()
    expect(page.locator("#badge")).to_have_text("Earlier result")
    expect(page.locator("#after")).to_have_attribute("src", finished)


def test_a_heic_is_taken_and_a_bad_file_loses_nothing(page, tmp_path):
    small(PHOTO).save(tmp_path / "IMG_1.HEIC")
    (tmp_path / "notes.png").write_text("?")
    drop(page, "#content-zone", tmp_path / "IMG_1.HEIC")
    expect(page.locator("#content-image")).to_have_js_property("naturalWidth", 96)
    drop(page, "#content-zone", tmp_path / "notes.png")
    expect(page.locator("#content-problem")).to_contain_text("Cannot read notes.png: it is damaged")
    expect(page.locator("#content-pick")).to_contain_text("IMG_1.HEIC")
    small(CAT).save(tmp_path / "pasted.png")
    drop(page, None, tmp_path / "pasted.png")
    expect(page.locator("#content-pick")).to_contain_text("pasted.png")


def test_an_error_is_beside_its_cause_and_goes_with_it(page):
    set_values(page, steps=1)
    page.get_by_text("More settings").click()
    page.locator("#translate").click()
    problem = page.locator("#setting-steps-problem")
    expect(problem).to_contain_text("Steps must be a whole number from 2")
    expect(problem).to_be_in_viewport()
    set_values(page, steps=3)
    expect(problem).to_be_hidden()


def changed_area(page):
    return (np.asarray(Image.open(downloaded(page))) != np.asarray(Image.open(CAT))).any(2)


def test_the_mask_that_is_shown_is_the_one_that_is_used(page):
    def use(*buttons, at=None):
        page.locator("#content-area").click()
        with page.expect_response("**/api/pictures?*"):
            for name in buttons:
                page.get_by_role("button", name=name).click()
            if at:
                page.locator("#mask-canvas").click(position={"x": at[0], "y": at[1]})
        page.get_by_role("button", name="Done").click()
        translate(page)
        return changed_area(page)

    one = use("Brush", at=(50, 50))
    assert one[45:55, 45:55].any() and one.mean() < 0.01
    both = use(at=(300, 200))
    assert both[45:55, 45:55].any() and both[195:205, 295:305].any() and both.mean() < 0.02
    rest = use("Invert")
    assert not rest[45:55, 45:55].any() and rest.mean() > 0.9


def test_lite_selects_a_thing_on_the_reference_by_keyboard(page):
    page.get_by_label("Model").select_option("lite")
    expect(page.locator("#setting-match_parts")).to_be_checked()
    page.locator("#reference-area").press("Enter")
    expect(page.locator("#mask-canvas")).to_be_visible()  # a key does not wait for that
    page.locator("#mask-canvas").press("Enter")
    expect(page.locator("#reference-area")).to_have_text("Change the area")
    page.keyboard.press("Escape")
    translate(page)
    recipe = vct.read_recipe(downloaded(page))
    assert (
        recipe.model.name == "lite" and recipe.inputs["reference"] != read_picture(PAINTING).digest
    )


def test_seeds_grids_and_several_pictures_join_the_history(page):
    page.get_by_role("button", name="Draw four").click()
    expect(page.locator("#seeds .pictured")).to_have_count(4)
    page.locator("#seeds").get_by_label("seed 2").click()
    assert downloaded_setting(page, "seed") == 2
    page.get_by_role("button", name="Draw the grid").click()
    expect(page.locator("#grid .pictured")).to_have_count(9)
    page.locator("#grid").get_by_label("stroke size 2, strength 0.4").click()
    assert downloaded_setting(page, "stroke_size") == 2
    page.locator("#content-file").set_input_files([CAT, PHOTO])
    page.get_by_role("button", name="All 2").click()
    expect(page.locator("#history .pictured")).to_have_count(4 + 8 + 1)  # none is drawn twice

    page.get_by_role("button", name="Compare").click()
    page.locator("#history .tile").first.click()
    expect(page.locator("#before-label")).to_contain_text("chelsea.jpg")
    expect(page.locator("#caption")).to_contain_text("astronaut.jpg")
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#history .tile")).to_have_count(12)


def test_the_shelf_loses_nothing_unasked(page, home):
    def save(name):
        page.locator("#concept-name").fill(name)
        page.get_by_role("button", name="Save", exact=True).click()

    tiles = page.locator("#shelf .tile")
    page.get_by_text("Shelf of concepts").click()
    with page.expect_request(lambda r: r.method == "POST" and r.url.endswith("/api/shelf")):
        save(TRAP)
    page.reload()
    page.get_by_text("Shelf of concepts").click()
    tiles.get_by_text(TRAP).click()
    save("second")
    expect(tiles).to_have_text([TRAP, "second"])
    expect(page.locator("#shelf [aria-current=true]")).to_have_text(TRAP)
    first, second = (
        vct.Concept.load(file) for file in (home / "shelf").glob("concept-*.safetensors")
    )
    assert first.digest == second.digest

    page.locator("#concept-name").fill("renamed")
    page.get_by_role("button", name="Rename", exact=True).click()
    expect(tiles).to_have_text(["renamed", "second"])
    with page.expect_download() as download:
        page.locator("#concept-files a").click()  # of which mini has just one, for vct
    assert vct.Concept.load(download.value.path()).references
    translate(page)
    assert "concept" in vct.read_recipe(downloaded(page)).inputs
    page.get_by_role("button", name="Remove").click()
    expect(tiles).to_have_text(["second"])
    page.locator("#concept-file").set_input_files(download.value.path())
    expect(tiles).to_have_count(2)


def test_only_the_password_is_asked_and_work_outlives_a_restart(blank, tmp_path):
    secret = {"VCT_PASSWORD": "open sésame"}  # a usual port could go to another test's studio
    with running(tmp_path, "--port=0", **secret) as address, Client(address) as client:
        for word, status in ((b"wrong", 401), ("open sésame".encode(), 200)):
            assert (
                client.get("/api/jobs", headers={"Authorization": b"Bearer " + word}).status_code
                == status
            )
        blank.goto(address)
        for word in ("wrong", "open sésame"):
            expect(blank.locator("#wrong")).to_be_visible(visible=word != "wrong")
            blank.locator("input").fill(word)
            blank.keyboard.press("Enter")
        translate(prepared(blank))
        expect(blank.locator("#history-about")).to_contain_text("Everyone who has the password")
        blank.get_by_role("button", name="Star", exact=True).click()
        expect(blank.locator("#history .tile")).to_have_text("★")
    expect(blank.locator("#offline")).to_be_visible()
    with running(tmp_path, f"--port={address.rsplit(':', 1)[1]}", **secret):
        expect(blank.locator("#offline")).to_be_hidden()
        blank.reload()
        expect(blank.locator("#badge")).to_have_text("Result")
        expect(blank.locator("#history .tile")).to_have_text("★")
