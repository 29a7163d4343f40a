"""Finding, downloading and loading models."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import accelerate
import pytest
import torch
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from safetensors.torch import load_file, save_file
from transformers import CLIPConfig

import vct
from tests.conftest import LEARNING_MINI, PAINTING, PHOTO, QUICK, THIN, psnr, small
from vct import FlaggedError, VctError
from vct.backbone.model import Backbone
from vct.cli.main import main
from vct.files import BUNDLED


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(THIN, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def add_safety_checker(folder, threshold):
    """A real checker, whose verdict the threshold decides: cosines lie between −1 and 1."""
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = CLIPConfig(vision_config=vision | {"num_attention_heads": 1}, projection_dim=8)
    checker = StableDiffusionSafetyChecker(config)
    checker.concept_embeds_weights.fill_(threshold)
    config.save_pretrained(folder / "safety_checker")
    published = {  # the names that the hub's files have
        name.replace("vision_model.", "vision_model.vision_model."): tensor
        for name, tensor in checker.state_dict().items()
    }
    save_file(published, folder / "safety_checker/model.safetensors", {"format": "pt"})
    (folder / "feature_extractor").mkdir()
    old_style = {"feature_extractor_type": "CLIPFeatureExtractor", "size": 224, "crop_size": 224}
    (folder / "feature_extractor/preprocessor_config.json").write_text(json.dumps(old_style))
    edit(
        folder / "model_index.json",
        feature_extractor=["transformers", "CLIPImageProcessor"],
        safety_checker=["stable_diffusion", "StableDiffusionSafetyChecker"],
    )


def test_a_flagged_result_is_reported_and_not_saved(folder, tmp_path, capsys):
    add_safety_checker(folder, threshold=-2)
    with pytest.raises(FlaggedError):
        vct.load(folder).translate(small(PHOTO), PAINTING, **QUICK)
    command = ["translate", str(PHOTO), "--reference", str(PAINTING), "--model", str(folder)]
    command += ["-o", str(tmp_path / "a.png"), "--size=64", "--steps=2", "--learn-steps=1"]
    assert main(command) == 1
    assert "astronaut.jpg: the model's safety checker flagged" in capsys.readouterr().err
    assert not (tmp_path / "a.png").exists()
    assert main([*command, "--no-safety-checker"]) == 0
    assert (tmp_path / "a.png").exists()


def test_a_result_that_passes_the_checker_is_untouched(folder, thin):
    add_safety_checker(folder, threshold=2)
    checked = vct.load(folder, device="cpu").translate(small(PHOTO), PAINTING, **QUICK)
    assert checked.image == thin.translate(small(PHOTO), PAINTING, **QUICK).image


def test_the_checker_sees_what_the_librarys_does_and_keeps_no_matrix(folder):
    add_safety_checker(folder, threshold=2)
    translator = vct.load(folder, device="cpu")
    ours = translator.runtime(translator.settings(**QUICK)).safety_checker.network
    theirs = StableDiffusionSafetyChecker.from_pretrained(folder / "safety_checker")
    pixels = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    seen = [
        checker.visual_projection(checker.vision_model(pixels)[1]) for checker in (ours, theirs)
    ]
    torch.testing.assert_close(*seen)
    assert not [name for name, _ in ours.named_parameters() if name.endswith("proj.weight")]


def test_files_as_the_libraries_wrote_them_in_2022_load(folder, thin):
    """Pickles, with the VAE's attention and CLIP's layers under their first names."""
    old = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    renamings = {
        "vae": lambda name: re.sub(r"to_(out\.0|.)", lambda m: old[m[0]], name),
        "text_encoder": lambda name: "text_model." + name.removeprefix("text_model."),
    }
    for part, rename in renamings.items():
        (path,) = (folder / part).glob("*.safetensors")
        torch.save(
            {rename(n): x.clone() for n, x in load_file(path).items()}, path.with_suffix(".bin")
        )
        path.unlink()
    ours, theirs = (
        t.translate(small(PHOTO), PAINTING, **QUICK) for t in (vct.load(folder, device="cpu"), thin)
    )
    assert ours.image == theirs.image


def test_a_model_loads_while_a_library_builds_an_empty_one_elsewhere(mini):
    """Such loaders patch PyTorch for every thread."""
    with accelerate.init_empty_weights():
        translator = vct.load("mini", device="cpu")
        result = translator.translate(small(PHOTO), PAINTING, **LEARNING_MINI)
    assert result.image == mini.translate(small(PHOTO), PAINTING, **LEARNING_MINI).image


def _drop_a_tensor(folder):
    path = folder / "text_encoder/model.safetensors"
    save_file({k: v.clone() for k, v in load_file(path).items() if "final" not in k}, path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "model_index.json").unlink(), "no model_index.json"),
        (lambda f: next((f / "vae").glob("*.safetensors")).unlink(), "no weights in .*vae"),
        (lambda f: next((f / "unet").glob("*.safetensors")).write_text("?"), "cannot load .*unet"),
        (lambda f: edit(f / "unet/config.json", in_channels=9), "inpainting"),
        (lambda f: edit(f / "model_index.json", unet=["x", "Other"]), "vct runs Stable Diffusion"),
        (lambda f: shutil.rmtree(f / "tokenizer"), "cannot load .*tokenizer"),
        (lambda f: edit(f / "unet/config.json", act_fn="mish"), "UNet has another act_fn"),
        (lambda f: (f / "vct.json").write_text("[]"), "vct.json: it is not a JSON object"),
        (lambda f: (f / "vct.json").write_text('{"family": 1}'), "vct.json: its family"),
        (lambda f: (f / "vct.json").write_text('{"defaults": {"steps": 3}}'), "vct.json: its def"),
        (
            lambda f: (f / "vct.json").write_text('{"defaults": {"all": {"step": 3}}}'),
            "vct.json: .*step",
        ),
        (_drop_a_tensor, "lacks the tensor"),
    ],
)
def test_an_unusable_folder_is_explained(folder, spoil, message):
    spoil(folder)
    with pytest.raises(VctError, match=message):
        vct.load(folder).learn(PAINTING, **QUICK)


def test_other_weights_are_another_model_of_the_same_family(folder, thin):
    assert vct.load(folder).model == thin.model
    path = folder / "unet/diffusion_pytorch_model.safetensors"
    save_file({k: v * 1.01 for k, v in load_file(path).items()}, path)
    tuned = vct.load(folder)
    assert tuned.model != thin.model
    result = tuned.translate(small(PHOTO), concept=thin.learn(PAINTING, **QUICK), **QUICK)
    assert result.recipe.model.name == "model"


def test_a_cpu_without_native_bfloat16_gets_float32():
    program = "from vct.backbone.devices import *; print(fastest_dtype(torch.device('cpu')))"
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=limited).strip() == b"float32"
    )


def test_mini_is_within_25_megabytes():
    files = [file for file in (BUNDLED / "mini").rglob("*") if file.is_file()]
    assert 1e6 < sum(file.stat().st_size for file in files) <= 25e6


@pytest.fixture
def hub(folder):
    """A hub on loopback that serves the folder as any repository, and lists what was fetched."""
    fetched = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if "refused" in self.path:
                return self.send_error(403)
            if self.path.startswith("/api/"):
                names = [f.relative_to(folder).as_posix() for f in folder.rglob("*.*")]
                listing = {"id": "some/model", "siblings": [{"rfilename": n} for n in names]}
                body = json.dumps(listing).encode()
            else:
                name = self.path.split("/resolve/")[1].split("/", 1)[1]
                body = (folder / name).read_bytes()
                fetched.extend([name] * (self.command == "GET"))
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server, fetched
        server.shutdown()


def run_against(server, tmp_path, model, output):
    environment = os.environ | {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path / "hub"),
    }
    command = [sys.executable, "-m", "vct", "translate", PHOTO, "--reference", PAINTING]
    command += ["--model", model, "-o", tmp_path / output, "--size=64", "--steps=2", "--device=cpu"]
    return subprocess.run(
        [*command, "--learn-steps=1"], env=environment, capture_output=True, text=True
    )


def test_a_download_takes_only_what_it_needs_and_only_once(hub, folder, tmp_path):
    server, fetched = hub
    add_safety_checker(folder, threshold=2)
    for weights in list(folder.rglob("*.safetensors")):
        half = {name: tensor.half() for name, tensor in load_file(weights).items()}
        save_file(half, weights.with_suffix(".fp16.safetensors"), {"format": "pt"})
        weights.with_suffix(".bin").write_text("unwanted")
    (folder / "v1-5-pruned.ckpt").write_text("unwanted")

    run = run_against(server, tmp_path, "some/model", "a.png")
    assert run.returncode == 0, run.stderr
    assert (
        "many minutes, where --model lite" in run.stderr and "some/model on cpu, in" in run.stderr
    )
    large = [name for name in fetched if not name.endswith((".json", ".txt"))]
    assert len(large) == 4 and all(name.endswith(".fp16.safetensors") for name in large)

    server.shutdown()
    server.server_close()
    assert run_against(server, tmp_path, "some/model", "offline.png").returncode == 0


def test_a_refused_download_says_why_and_what_to_do(hub, tmp_path):
    run = run_against(hub[0], tmp_path, "refused/model", "a.png")
    (line,) = run.stderr.splitlines()
    assert run.returncode == 1 and "403" in line and "--model mini" in line and "folder" in line


@pytest.mark.parametrize(("failures", "remedies"), [(1, ["with less"]), (2, ["with less", "CPU"])])
def test_running_out_of_memory_costs_time_and_not_the_picture(
    thin, monkeypatch, tmp_path, failures, remedies
):
    expected = thin.translate(small(PHOTO), PAINTING, **QUICK).image
    monkeypatch.setenv("VCT_CACHE", str(tmp_path))
    calls, noise = count(1), Backbone.noise

    def short_of_memory(model, *arguments):
        if next(calls) <= failures:
            raise torch.OutOfMemoryError
        assert len(arguments[0]) == 1 and model.unet.recomputes
        return noise(model, *arguments)

    monkeypatch.setattr(Backbone, "noise", short_of_memory)
    with pytest.warns(vct.VctWarning) as said:
        result = vct.load(THIN, device="cpu").translate(small(PHOTO), PAINTING, **QUICK)
    assert all(word in str(w.message) for word, w in zip(remedies, said, strict=True))
    assert psnr(result.image, expected) > 45


def test_the_record_names_the_precision_used_and_the_next_call_is_as_asked(monkeypatch):
    translator, options = vct.load(THIN, device="cpu"), QUICK | {"dtype": "bfloat16"}
    calls, noise, seen = count(1), Backbone.noise, []

    def short_of_memory(model, *arguments):
        if next(calls) <= 2:
            raise torch.OutOfMemoryError
        seen.append((model.dtype, model.frugal))
        return noise(model, *arguments)

    monkeypatch.setattr(Backbone, "noise", short_of_memory)
    with pytest.warns(vct.VctWarning, match="out of memory"):
        first = translator.translate(small(PHOTO), PAINTING, **options)
    assert seen[-1] == (torch.float32, True)
    second = translator.translate(small(PHOTO), PAINTING, **options)
    assert seen[-1] == (torch.bfloat16, False)
    assert [r.recipe.settings["dtype"] for r in (first, second)] == ["float32", "bfloat16"]
