"""The studio's HTTP API, its guard and its history."""

import io
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

import vct
from tests.conftest import CAT, PAINTING, PHOTO, ROOT, psnr, small
from tests.studio import QUICK, Client, running
from vct.cli.main import main
from vct.studio.guard import UPLOAD_BYTES
from vct.studio.history import History


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with running(tmp_path_factory.mktemp("studio")) as address, Client(address) as found:
        yield found


def test_a_download_is_the_command_lines_file(client, tmp_path):
    job = client.wait(client.submit(CAT, PAINTING, strength=0.5))
    download = client.get(f"/api/jobs/{job['id']}/result")
    command = ["translate", str(CAT), f"--reference={PAINTING}", "--model=mini", "--strength=0.5"]
    assert main([*command, "--size=64", "--polish=2", "-o", str(tmp_path / "a.png")]) == 0
    assert download.content == (tmp_path / "a.png").read_bytes()
    assert 'filename="chelsea-starry_night.png"' in download.headers["Content-Disposition"]


def test_a_large_results_thumbnail_is_the_result_made_small(client, tmp_path):
    small(CAT, (1200, 100)).save(tmp_path / "wide.png")
    address = f"/api/jobs/{client.wait(client.submit(tmp_path / 'wide.png', PAINTING))['id']}"
    whole, *shown = (
        Image.open(io.BytesIO(client.get(f"{address}/{part}").content))
        for part in ("result", "picture?side=240", "picture?side=600")
    )
    assert [image.size for image in shown] == [(240, 20), (600, 50)]
    assert all(psnr(x, whole.resize(x.size, Image.Resampling.LANCZOS)) > 33 for x in shown)


def test_the_manuals_program_runs(client, tmp_path):
    program = (ROOT / "docs/studio.md").read_text().split("```py\n")[1].split("```")[0]
    program = program.replace("http://127.0.0.1:7860", str(client.base_url))
    program = program.replace('"strength": 0.5', '"size": 64').replace(
        "examples/", f"{ROOT}/examples/"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert vct.read_recipe(tmp_path / "result.png").settings["size"] == 64
    assert "/api/jobs/{key}/result" in client.get("/openapi.json").json()["paths"]


def test_running_and_waiting_jobs_can_be_cancelled(client):
    first, second = (client.submit(CAT, PAINTING, polish=2000, size=256, seed=k) for k in (1, 2))
    client.wait(first, ["running"])
    for key in (second, first):
        client.post(f"/api/jobs/{key}/cancel")
    assert [client.wait(key)["status"] for key in (first, second)] == ["cancelled"] * 2
    assert not {first, second} & {job["id"] for job in client.get("/api/jobs").json()}


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"settings": {"strength": 2}}, 400, "strength must be"),
        ({"settings": {"mask": str(PHOTO)}}, 400, "no setting 'mask'"),
        ({"model": str(ROOT)}, 404, "only mini, lite"),
        ({"reference": None}, 400, "a reference or a concept"),
        ({"reference": {"id": "../secret"}}, 400, "reference.id"),
        ({"reference": {"id": "0" * 32}}, 404, "add it again"),
        ({"reference": None, "concept": {"id": "../x"}}, 404, "on the shelf"),
        ({"setings": {}}, 400, "setings"),
    ],
)
def test_a_bad_order_is_explained(client, change, status, message):
    order = {"content": client.add(CAT), "reference": client.add(PAINTING)}
    answer = client.post("/api/jobs", json=order | change)
    assert answer.status_code == status and message in answer.json()["detail"]


def test_a_job_that_fails_says_why_and_the_next_runs(client):
    failed = client.wait(client.submit(CAT, PAINTING, prompt="snow"))
    assert failed["status"] == "failed" and "knows no words" in failed["error"]
    assert client.wait(client.submit(CAT, PAINTING))["status"] == "done"


def test_a_job_outlives_its_concepts_place_on_the_shelf(client):
    saved = client.post("/api/shelf", json={"reference": client.add(PAINTING), "name": "a"}).json()
    order = {"content": client.add(CAT), "concept": {"id": saved["id"]}, "settings": QUICK}
    for _ in range(2):
        assert client.wait(client.post("/api/jobs", json=order).json()["id"])["status"] == "done"
        client.delete(f"/api/shelf/{saved['id']}")
    assert not client.get("/api/shelf").json()


def test_it_serves_only_its_own_files_to_its_own_page(client):
    assert "default-src 'self'" in client.get("/").headers["Content-Security-Policy"]
    answers = [
        client.get("/%2e%2e/routes.py"),
        client.get("/docs"),
        client.get("/", headers={"Host": "studio.example"}),
        client.post("/api/pictures", headers={"Origin": "http://studio.example"}),
        client.post("/api/pictures", content=iter([b"of no stated length"])),
        client.post("/api/pictures", content=bytes(UPLOAD_BYTES + 1)),
        client.post("/api/jobs", content=bytes(2**17)),
    ]
    assert [answer.status_code for answer in answers] == [404, 404, 403, 403, 411, 413, 413]


def test_another_address_needs_a_password(monkeypatch, capsys):
    monkeypatch.delenv("VCT_PASSWORD", raising=False)
    assert main(["studio", "--model", "mini", "--host", "0.0.0.0"]) == 1
    assert "VCT_PASSWORD" in capsys.readouterr().err


def test_the_limit_takes_the_oldest_and_never_a_starred_one_or_its_inputs(tmp_path):
    history = History(shutil.copytree(ROOT / "tests/stored/format-1/history", tmp_path / "h"), 1e9)
    (starred,), unused = history.jobs(), history.uploads.add(PHOTO.read_bytes(), "")
    for k in (1, 2, 3):
        changes = {"id": str(k) * 32, "created": starred.created + k, "starred": False}
        history.keep(starred.model_copy(update=changes))
    history.tidy([])
    assert len(history.jobs()) == 4 and history.uploads.file(unused.id)

    files = [file for file in tmp_path.rglob("*") if file.is_file() and file.name != unused.id]
    history.most_bytes = sum(file.stat().st_size for file in files) - 1
    history.tidy([])
    assert [job.id for job in history.jobs()] == ["3" * 32, "2" * 32, starred.id]

    for file in history.uploads.folder.iterdir():
        os.utime(file, (0, 0))
    history.most_bytes = 1
    history.tidy([])
    assert [job.id for job in history.jobs()] == ["3" * 32, starred.id]
    kept = {file.name for file in history.uploads.folder.iterdir()}
    assert kept == {starred.order.content.id, starred.order.reference.id}
