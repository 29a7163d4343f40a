"""The `paper` preset against numbers from the authors' program: see reference-run/README.md."""

from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.optim.optimizer import register_optimizer_step_post_hook

import vct
from tests import narrow_heads
from tests.conftest import RUN, THIN, psnr, relative_error
from vct.paper import control, fusion, inversion, learning
from vct.paper.learning import Samples
from vct.paper.schedule import Schedule

CONCEPT = RUN / "concept.safetensors"
RESULT_TOLERANCE = 2e-4
ATTEND = "torch.nn.functional.scaled_dot_product_attention"


def test_learning(thin, backbone):
    theirs = load_file(RUN / "learning.safetensors")
    settings = thin.settings(preset="paper", learn_steps=3, init="girl")
    inputs = [theirs["latents"], theirs["noise"], theirs["timesteps"], torch.ones(12, 1, 32, 32)]
    batches = [Samples(*batch) for batch in zip(*(x.split(4) for x in inputs), strict=True)]
    initial = learning.initial_vectors(backbone, settings.init, settings.tokens, seed=0)
    assert torch.equal(initial, theirs["initial"])

    steps, reports = [], []

    def note(optimiser, *_):
        (vectors,) = optimiser.param_groups[0]["params"]
        steps.append((vectors.grad.clone(), vectors.detach().clone()))

    with register_optimizer_step_post_hook(note):
        vectors, _ = learning.learn(
            backbone, initial, batches.__getitem__, settings, reports.append
        )
    assert [r.loss for r in reports[1:]] == pytest.approx(
        theirs["loss"].view(3, 4).mean(1).tolist()
    )

    before = [initial] + [after for _, after in steps]
    for k in range(3):
        loss, _ = learning.losses(backbone, batches[k], backbone.embed(before[k]), 1.0)
        assert relative_error(loss, theirs["loss"][4 * k : 4 * k + 4]) < 1e-5
        assert relative_error(steps[k][0], theirs["gradient"][k]) < 1e-5
        assert relative_error(steps[k][1], theirs["after_step"][k]) < 1e-5
    assert relative_error(vectors, load_file(CONCEPT)["<s2>"]) < 1e-5


@pytest.fixture(scope="module")
def runs():
    """Translate through the public API, and note what passes between its stages."""
    made = {}

    def run(steps):
        if steps not in made:
            made[steps] = _watched_translation(steps)
        return made[steps], load_file(RUN / f"translation-{steps}-steps.safetensors")

    return run


def _watched_translation(steps):
    thin = vct.load(THIN, device="cpu")
    seen, now = {"iterations": Counter(), "latents": []}, []

    def watch(patch, module, name):
        function = getattr(module, name)

        def watched(*args):
            seen[name], seen[f"{name}'s arguments"] = function(*args), args
            return seen[name]

        patch.setattr(module, name, watched)

    def note_latent(_unet, args):
        if now[-1].stage == "translating" and now[-1].done == 1:
            seen["latents"].append(args[0])

    unet = thin.runtime(thin.settings(preset="paper")).model.unet
    with (
        pytest.MonkeyPatch.context() as patch,
        register_optimizer_step_post_hook(lambda *_: seen["iterations"].update([now[-1].done])),
        unet.register_forward_pre_hook(note_latent),
    ):
        if steps > 10:  # the short run has the kernel that users get
            patch.setattr(ATTEND, narrow_heads.attend)
        watch(patch, inversion, "find_pivots")
        watch(patch, inversion, "tune")
        watch(patch, fusion, "fuse")
        options = {"preset": "paper", "steps": steps, "content_iterations": 3}
        seen["result"] = thin.translate(
            RUN / "content.png", concept=CONCEPT, progress=now.append, **options
        )
    return seen


@pytest.mark.parametrize("steps", [10, 50])
def test_translation(backbone, runs, steps):
    ours, theirs = runs(steps)
    assert Schedule.of(backbone.alphas, steps).t.tolist() == theirs["timesteps"].tolist()
    assert relative_error(backbone.empty[0], theirs["text_empty"]) < 1e-5
    c_ref = backbone.embed(load_file(CONCEPT)["<s2>"])
    assert relative_error(c_ref[0], theirs["text_concept"]) < 1e-5

    pivots, branch = ours["find_pivots"], ours["tune"]
    assert relative_error(pivots[-1][0], theirs["content_latent"]) < 1e-5
    assert relative_error(pivots[-2][0], theirs["content_first_step"]) < 1e-5
    assert relative_error(pivots[0][0], theirs["content_noise_latent"]) < 1e-5
    assert list(ours["iterations"].values()) == theirs["content_iterations"].tolist()
    change = torch.cat(branch.embeddings) - backbone.empty
    assert relative_error(change, theirs["content_embeddings"] - theirs["text_empty"]) < 2e-2

    assert relative_error(ours["latents"][-1][0], theirs["fusion_first_step"]) < RESULT_TOLERANCE
    assert relative_error(branch.path[-1][0], theirs["fusion_reconstruction"]) < RESULT_TOLERANCE
    assert relative_error(ours["fuse"][0], theirs["fusion_result"]) < RESULT_TOLERANCE
    assert psnr(ours["result"].image, Image.open(RUN / f"result-{steps}-steps.png")) > 50


def _halve_token_columns(content, own, n, splice=control.splice):
    spliced = splice(content, own, n)
    spliced[..., 0] *= 2
    spliced[..., n] /= 2
    return spliced


def _control_every_layer(rule):
    every = frozenset(name.replace("attn2", "attn1") for name in rule.layers.cross)
    return replace(rule, layers=replace(rule.layers, coarse=every))


@pytest.mark.parametrize(
    ("spoil", "splice"),
    [
        (partial(replace, self_ratio=1.0), control.splice),  # one step too long
        (partial(replace, self_ratio=0.0), control.splice),
        (partial(replace, cross_ratio=0.0), control.splice),
        (replace, _halve_token_columns),
        (_control_every_layer, control.splice),
    ],
)
@torch.no_grad()
def test_the_tolerance_catches_wrong_control(runs, monkeypatch, spoil, splice):
    ours, theirs = runs(10)
    model, schedule, content, c_ref, rule, w, *_ = ours["fuse's arguments"]
    monkeypatch.setattr(control, "splice", splice)
    monkeypatch.setattr(ATTEND, narrow_heads.attend)  # with which the long run passes
    z = fusion.fuse(model, schedule, content, c_ref, spoil(rule), w, fusion.Hooks())
    assert relative_error(z[0], theirs["fusion_result"]) > RESULT_TOLERANCE
