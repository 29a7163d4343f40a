"""What each command does, on the public API. PyTorch is imported late, so mistakes never wait."""

import argparse
import json
import os
import re
import sys
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

import vct
from vct.batch import cluster, outputs
from vct.batch.job import Job, Outcome, run_here
from vct.batch.outputs import Status
from vct.cli import console
from vct.errors import VctError, explained, needs_extra, warn
from vct.files import write_atomically
from vct.imaging.masks import pair_files, read_references
from vct.imaging.reading import pictures_in, read_picture
from vct.imaging.writing import encoded, format_of, save_image
from vct.result import recipe_of_picture
from vct.studio import is_loopback

if TYPE_CHECKING:
    from vct.evaluation.sweeps import Place

PASSWORD = "VCT_PASSWORD"


def translate(args: argparse.Namespace) -> int:
    pairs = outputs.plan(args.content, args.output, args.recursive)
    references, masks = pair_files(args.reference, args.reference_mask)
    files = [
        *references,
        *masks,
        *(path for path, _ in args.concept),
        args.mask,
        args.settings_from,
    ]
    written = [*pairs.values(), *filter(None, [args.save_mask])]
    outputs.check_outputs(written, [*pairs, *files])
    if args.save_mask and (len(pairs) > 1 or len(set(map(os.path.realpath, written))) == 1):
        raise VctError("--save-mask is for one picture, and needs a file of its own")
    earlier = args.settings_from and vct.read_recipe(args.settings_from)
    arguments = {
        "reference": read_references(references),
        "concept": [(vct.Concept.load(path), weight) for path, weight in args.concept],
        "mask": args.mask and read_picture(args.mask),
        "select": args.select,
        "invert_mask": args.invert_mask,
        "settings_from": earlier and vct.Settings.from_record(earlier.settings),
        **args.options,
    }
    if earlier and args.model is None and earlier.model.name in ("mini", "lite"):
        args.model = earlier.model.name
    translator = console.load_translator(args)
    outputs.check_outputs(written, translator.spec.files)
    if earlier and earlier.model.family != translator.model.family:
        raise VctError(
            f"{args.settings_from} was made with {earlier.model.name}, whose settings do not suit "
            f"{translator.model.name}; name it with --model"
        )
    area = masks, args.reference_select, args.invert_reference_mask
    arguments["reference"] = translator.references(arguments["reference"], *area)
    job, counts, lines = Job(translator, arguments, args.overwrite), Counter[str](), sys.stdout
    warn(*job.shared.notes)
    if not args.ray:
        console.announce(translator, job.shared.settings)
    if args.save_mask and (mask := translator.request(next(iter(pairs)), **arguments).mask):
        _write({args.save_mask: encoded(mask, args.save_mask)}, args.overwrite)

    with console.new_bar("pictures", len(pairs), disable=len(pairs) == 1) as bar:

        def report(outcome: Outcome) -> None:
            counts[outcome.status] += 1
            status = Status(outcome.status)
            console.say(
                f"vct: {outcome.error}" if outcome.error else status.message(outcome.output)
            )
            if args.json:
                print(
                    json.dumps(outcome._asdict() | {"error": outcome.error or None}),
                    file=lines,
                    flush=True,
                )
            bar.update()

        with console.bars() as progress, redirect_stdout(sys.stderr):  # Ray prints its news
            if args.ray:
                model = console.model_arguments(args)
                cluster.run(job, model, pairs, report, args.ray, args.workers)
            else:
                run_here(job, pairs, report, progress)
    if len(pairs) > 1:
        console.say(", ".join(f"{count} {status}" for status, count in counts.items()))
    return 1 if counts[Status.FAILED] else 0


def _write(files: dict[Path, bytes], overwrite: bool) -> None:
    """Each is checked before any is written."""
    with explained(f"cannot read {next(iter(files)).parent}", OSError):
        left = {p: outputs.standing(p, files[p], Path.read_bytes, overwrite) for p in files}
    for path, status in left.items():
        if not status:
            write_atomically(path, files[path], overwrite)
        console.say((status or Status.WRITTEN).message(path))


def learn(args: argparse.Namespace) -> int:
    output, (pictures, masks) = Path(args.output), pair_files(args.reference, args.reference_mask)
    outputs.check_outputs([output], pictures + masks)
    if output.suffix.lower() != ".safetensors":
        raise VctError(f"cannot write {output}: a concept's name ends in .safetensors")
    references = read_references(pictures)

    translator = console.load_translator(args)
    outputs.check_outputs([output], translator.spec.files)
    from vct.concept import recipe_of_concept
    from vct.effects import notes_on_learning
    from vct.request import concept_recipe

    settings = translator.settings(**args.options)
    references = translator.references(
        references, masks, args.reference_select, args.invert_reference_mask
    )
    recipe = concept_recipe(translator.spec, references, settings)
    warn(*notes_on_learning(settings, args.options))
    if status := outputs.standing(output, recipe, recipe_of_concept, args.overwrite, args.options):
        console.say(status.message(output))
        return 0
    console.announce(translator, settings)
    with console.bars() as progress:
        concept = translator.learn_with(references, settings, progress)
    concept.save(output, args.overwrite)
    holds = "; it holds the reference picture, so sharing it shares that" * bool(concept.references)
    console.say(f"wrote {output}{holds}")
    return 0


def sweep(args: argparse.Namespace) -> int:
    grid, contents, pictures = Path(args.output), *map(pictures_in, (args.content, args.reference))
    inputs = contents + pictures + args.concept
    format_of(grid)
    outputs.check_outputs([grid], inputs)
    if len(dict(args.vary)) < len(args.vary):
        raise VctError("a setting is varied twice; list its values once")
    references: list[Any] = [*pictures, *map(vct.Concept.load, args.concept)]
    translator = console.load_translator(args)
    sweep = vct.Sweep(translator, contents, references, dict(args.vary), args.cell, **args.options)

    files = {}
    for number, place in enumerate(sweep.recipes if args.results else (), 1):
        names = contents[place.content].stem, (pictures + args.concept)[place.reference].stem
        words = (re.sub(r"[^\w.]+", "_", word)[:32] for word in (*names, *sweep.label(place)))
        files[place] = (
            args.results
            / f"{number:03}-{'-'.join(words).encode()[:200].decode(errors='ignore')}.png"
        )
    outputs.check_outputs([grid, *files.values()], [*inputs, *translator.spec.files])
    wanted = {grid: sweep.recipe} | {path: sweep.recipes[place] for place, path in files.items()}
    left = {
        p: outputs.standing(p, r, recipe_of_picture, args.overwrite, args.options)
        for p, r in wanted.items()
    }
    for path, status in left.items():
        if status is Status.EARLIER or (status and path == grid):
            console.say(status.message(path))
    if all(left.values()):
        return 0

    console.announce(translator, translator.settings(**args.options))
    with console.new_bar("cells", len(sweep.recipes)) as bar, console.bars() as progress:

        def keep(place: "Place", result: "vct.Result | None") -> None:
            if result is None:
                console.say("vct: the model's safety checker flagged a cell, which is left empty")
            elif place in files and not left[files[place]]:
                result.save(files[place], args.overwrite)
            bar.update()

        drawn = sweep.draw(progress, keep)
    if not left[grid]:
        drawn.save(grid, args.overwrite)
        console.say(f"wrote {grid}")
    return 0


def evaluate(args: argparse.Namespace) -> int:
    results, contents, references = map(pictures_in, (args.result, args.content, args.reference))
    wanted = [path for path in (args.json, args.sheet) if path]
    outputs.check_outputs(wanted, results + contents + references)
    for path in wanted:
        outputs.check_free(path, args.overwrite)
    if args.sheet:
        format_of(args.sheet)
    with console.importing():
        from vct.evaluation.reports import Report, pair_up

    trials = pair_up(results, contents, references)
    with console.bars() as progress:
        report = Report(trials, vct.Scorer(args.device), progress)
    print("\n".join(map(console.printable, report.table())))
    if args.json:
        write_atomically(args.json, report.to_json().encode(), args.overwrite)
    if args.sheet:
        save_image(report.sheet(), args.sheet, overwrite=args.overwrite)
    return 0


def check(args: argparse.Namespace) -> int:
    report, sheet = (Path(args.output) / name for name in ("report.md", "sheet.jpg"))
    if not 0 < args.shorten <= 1:
        raise VctError("--shorten is a share above 0, and at most 1")
    for path in (report, sheet):
        outputs.check_free(path, args.overwrite)
    translator = console.load_translator(args)
    from vct.evaluation.checkup import Checkup

    console.announce(translator, translator.settings(**args.options))
    with console.bars() as progress:
        checkup = Checkup(translator, vct.Scorer(args.device), args.shorten, args.options, progress)
    print(checkup.report)
    write_atomically(report, checkup.report.encode(), args.overwrite)
    save_image(checkup.sheet, sheet, overwrite=args.overwrite)
    console.say(f"wrote {report} and {sheet}")
    return 0


def pattern(args: argparse.Namespace) -> int:
    output = Path(args.output)
    outputs.check_outputs([output], [args.picture])
    if output.suffix.lower() != ".png" or not 0 <= args.seed < 2**63:
        raise VctError("a pattern's name ends in .png, and its seed is from 0 to 2^63 - 1")
    outputs.check_free(output, args.overwrite)
    from vct.evaluation.patterns import ProceduralStyle, save_pattern

    save_pattern(ProceduralStyle.draw(args.seed, args.kind), args.picture, output, args.overwrite)
    console.say(f"wrote {output}")
    return 0


def studio(args: argparse.Namespace) -> int:
    password = os.environ.get(PASSWORD) or None
    if not (password or is_loopback(args.host)):
        raise VctError(f"other machines could reach {args.host}, so set a password in {PASSWORD}")
    if not args.history_limit > 0:
        raise VctError("--history-limit is a number of gigabytes above 0")
    translator = console.load_translator(args)
    with needs_extra("studio"):
        from vct.studio.desk import Desk
        from vct.studio.history import History
        from vct.studio.server import serve
        from vct.studio.shelf import Shelf

    models = {translator.model.name: lambda: translator}
    for name in ("mini", "lite"):
        models.setdefault(name, partial(vct.load, name, device=args.device, features=args.features))
    home = platformdirs.user_data_path("vct")
    history = History(args.history or home / "history", 1e9 * args.history_limit)

    def started(address: str) -> None:
        console.say(f"the studio is at {address} (Ctrl-C stops it)")
        console.announce(translator, translator.settings())

    desk = Desk(models, Shelf(args.shelf or home / "shelf"), history)
    serve(desk, args.host, args.port, password, started)
    return 0


def export(args: argparse.Namespace) -> int:
    from vct.effects import NO_STYLE
    from vct.embeddings import exported

    concept = vct.Concept.load(args.concept)
    if concept.recipe and concept.recipe.model.is_mini:
        warn(NO_STYLE)
    contents = exported(concept, args.concept.stem)
    files = {Path(args.output) / name: data for name, data in contents.items()}
    outputs.check_outputs(files, [args.concept])
    _write(files, args.overwrite)
    return 0


def inspect(args: argparse.Namespace) -> int:
    is_concept = args.file.suffix.lower() in (".safetensors", ".pt", ".bin")
    facts = _of_concept(args.file) if is_concept else _of_picture(args.file)
    if args.json:
        print(json.dumps(facts, indent=2))
        return 0
    for name, value in facts.items():
        lines = [f"  {k}: {v}" for k, v in value.items()] if isinstance(value, dict) else []
        for line in (f"{name}:", *lines) if lines else (f"{name}: {value}",):
            print(console.printable(line))
    return 0


def _of_picture(path: Path) -> dict[str, Any]:
    recipe = vct.read_recipe(path)
    return {
        "kind": "grid" if "cells" in recipe.inputs else "result",
        **json.loads(recipe.to_json()),
    }


def _of_concept(path: Path) -> dict[str, Any]:
    concept = vct.Concept.load(path)
    holds = {
        "tokens": len(concept.vectors),
        "token width": concept.vectors.size(1),
        "adapter weights": sum(weight.numel() for weight in concept.adapter.values()),
        "palette colours": 0 if concept.palette is None else len(concept.palette),
        "reference pictures": len(concept.references),
    }
    record = json.loads(concept.recipe.to_json()) if concept.recipe else {}
    return {"kind": "concept" if record else "embedding", "holds": holds, **record}
