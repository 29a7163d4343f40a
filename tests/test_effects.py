"""A setting that was given and can have no effect is said to have none. No other is."""

import warnings
from dataclasses import asdict

import pytest

import vct
from tests.conftest import PAINTING, PHOTO, small
from vct.cli.main import main

TINY = {"size": 64, "steps": 4, "dtype": "float32"}
LEARN = TINY | {"learn_steps": 1}


def said(call, *inputs, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        outcome = call(*inputs, **options)
    ours = [w for w in caught if w.category is vct.VctWarning]
    assert all(w.filename == __file__ for w in ours)
    return outcome, [str(w.message) for w in ours]


@pytest.mark.parametrize(
    ("name", "value", "base", "switch"),
    [
        ("patches", 1, {}, {"reference_attention": 1}),
        ("sharpen", 4, {}, {"reference_attention": 1}),
        ("content_queries", 0.1, {}, {"reference_attention": 1}),
        ("invert_reference", False, {}, {"reference_attention": 1}),
        ("self_attention", 0.4, {"steps": 2, "self_attention": 0}, {"steps": 3}),
        ("edge_slack", 4, {}, {"hold_edges": True}),
        ("adapter_rate", 0.1, {}, {"adapter_rank": 2}),
        ("reuse_passes", 0.3, {"content_iterations": 1}, {"content_iterations": 0}),
        ("guidance_until", 0, {"guidance": 1}, {"guidance": 3}),
        ("seed", 5, {"preset": "instant", "learn_steps": 0}, {"grain": 1}),
        ("tokens", 5, {"preset": "instant", "learn_steps": 0}, {"learn_steps": 1}),
    ],
)
def test_the_warning_comes_just_when_the_picture_stays_the_same(thin, name, value, base, switch):
    for options, is_idle in ((LEARN | base, True), (LEARN | base | switch, False)):
        inputs = thin.translate, small(PHOTO), small(PAINTING)
        without, quiet = said(*inputs, **options)
        result, messages = said(*inputs, **options | {name: value})
        assert not quiet and (result.image == without.image) == is_idle
        assert [m.split(" has no effect")[0] for m in messages] == [name] * is_idle


@pytest.mark.parametrize("name", ["guidance", "learn_rate"])
def test_a_zero_that_switches_the_concept_off_is_named(thin, name):
    _, (message,) = said(thin.translate, small(PHOTO), PAINTING, **LEARN, **{name: 0})
    assert f"{name} 0" in message


def test_settings_from_a_preset_or_an_earlier_result_are_not_the_users(mini):
    inputs = mini.translate, small(PHOTO), PAINTING
    first, messages = said(*inputs, **LEARN, reference_attention=0, hold_edges=False, polish=0)
    assert not messages + said(*inputs, settings_from=first.settings)[1]
    assert not said(*inputs, **asdict(first.settings))[1]


def test_each_kind_of_call_names_what_it_does_not_read(thin):
    concept, (learning,) = said(thin.learn, PAINTING, **LEARN)
    _, (sampling,) = said(thin.sample, concept, **TINY, seed=1, polish=3)
    _, (inverting,) = said(thin.reconstruct, small(PHOTO), **TINY, seed=1)
    assert [m.split()[0] for m in (learning, sampling, inverting)] == ["steps", "polish", "seed"]


def test_a_sweep_names_what_is_idle_in_every_cell(thin):
    inputs = vct.Sweep, thin, [PHOTO], [PAINTING]
    assert not said(*inputs, {"hold_edges": [True, False]}, edge_slack=2)[1]
    assert len(said(*inputs, {"edge_slack": [1, 2]})[1]) == 1


def test_an_export_from_mini_is_said_to_give_no_style(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = ["--model=mini", "--size=64"]
    assert (
        main(
            [
                "learn",
                str(PAINTING),
                "-o",
                "c.safetensors",
                "--learn-steps=1",
                "--learn-batch=1",
                *model,
            ]
        )
        == 0
    )
    assert main(["export", "c.safetensors", "-o", "out"]) == 0
    command = ["translate", str(PHOTO), "--steps=2", *model, "--overwrite", "-o", "a.png"]
    assert main([*command, "--concept=out/c.safetensors"]) == 0
    assert main([*command, "--concept=c.safetensors", "--polish=1"]) == 0
    assert capsys.readouterr().err.count("give no style") == 2
