"""A picture by API, in a folder job, on Ray and in the studio: python -m benchmarks.front_ends

All run `mini` at 512 px, and leave out their start, learning and first pictures.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import vct
from benchmarks.inputs import EXAMPLES, photographs
from benchmarks.timing import now, quietly, seconds, table

PAINTING, COUNT, WARM = EXAMPLES / "starry_night.jpg", 6, 2
VCT = [sys.executable, "-m", "vct"]
# Timed in the page, since polling it from outside would take the model's cores.
CLICK_AND_WAIT = """button => new Promise(resolve => {
    const badge = document.querySelector('#badge'), start = performance.now();
    new MutationObserver(() => {
        if (badge.textContent === 'Result') resolve((performance.now() - start) / 1000);
    }).observe(badge, {childList: true});
    button.click();
})"""


def pace(finished: list[float]) -> float:
    return (finished[-1] - finished[WARM - 1]) / (len(finished) - WARM)


def translate(translator: vct.Translator, file: Path, folder: Path) -> None:
    translator.translate(file, PAINTING).save(folder / "api" / file.name)


def api(files: list[Path], folder: Path) -> float:
    translator, finished = vct.load("mini"), []
    for file in files:
        translate(translator, file, folder)
        finished.append(now())
    return pace(finished)


def job(files: list[Path], output: Path, *more: str) -> float:
    command = [*VCT, "translate", *map(str, files), f"--reference={PAINTING}", "--model=mini"]
    command += ["--json", f"--output={output}", *more]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        return pace([now() for _ in run.stdout or ()])


def studio(files: list[Path], folder: Path) -> tuple[float, float]:
    """From the click to the finished page, and the API's time. The browser has the same cores.

    The two take turns, because a machine's speed drifts by as much as they differ.
    """
    from playwright.sync_api import sync_playwright

    command = [*VCT, "studio", "--model=mini", f"--shelf={folder}", f"--history={folder}"]
    finished = [0.0]
    translator, by_api = vct.load("mini"), [0.0]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run,
        sync_playwright() as driver,
    ):
        try:
            assert run.stderr
            offline = ["--disable-background-networking", "--disable-component-update"]
            page = driver.chromium.launch(
                executable_path=shutil.which("chromium"), args=offline
            ).new_page()
            page.goto(re.findall(r"http\S+", run.stderr.readline())[0])
            page.locator("#reference-file").set_input_files(PAINTING)
            for file in files:
                by_api.append(by_api[-1] + seconds(partial(translate, translator, file, folder)))
                page.locator("#content-file").set_input_files(file)
                page.wait_for_timeout(1000)
                button = page.get_by_role("button", name="Translate")
                finished.append(finished[-1] + button.evaluate(CLICK_AND_WAIT))
                page.wait_for_timeout(500)
        finally:
            run.terminate()
    return pace(finished[1:]), pace(by_api[1:])


def main() -> None:
    quietly()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["VCT_CACHE"], folder = scratch, Path(scratch)
        files = photographs(folder / "in", (512, 512), COUNT)
        base = cache(partial(api, files, folder))
        paces = {
            "folder job": lambda: (job(files, folder / "job"), base()),
            "Ray, one worker": lambda: (job(files, folder / "1", "--ray", "--workers=1"), base()),
            "Ray, two workers": lambda: (job(files, folder / "2", "--ray", "--workers=2"), base()),
            "studio": lambda: studio(files, folder),
        }
        vct.load("mini").learn(PAINTING)
        times = ((name, *paces[name]()) for name in sys.argv[1:] or paces)
        table(
            ["", "s a picture", "by API", "gap"],
            ([n, f"{own:.2f}", f"{base:.2f}", f"{own / base - 1:+.0%}"] for n, own, base in times),
        )


if __name__ == "__main__":
    main()
