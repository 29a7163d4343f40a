"""Train `mini`: python -m training.train PICTURES RUN. Run it again to resume.

PICTURES holds the folders `paintings` and `photos`. The model appears in RUN/model.
"""

import argparse
import copy
import random
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

from training.data import Crops
from training.designs import DESIGNS
from training.lessons import Course, copying, denoising
from training.optimiser import Optimiser
from training.trainee import Trainee


@torch.no_grad()
def report(model: Trainee, crops: Crops, pixels: int, copies: bool) -> str:
    """The losses on the same tuning crops and noise each time."""
    rng = random.Random(0)
    torch.manual_seed(0)
    lessons = [denoising(crops, rng, 128, pixels * 4 // 3) for _ in range(4)]
    alone = torch.tensor([model.losses(lesson, rng) for lesson in lessons])
    text = "denoising {:.4f}, texture {:.4f}".format(*alone.mean(0))
    if copies:
        lessons = [copying(crops, rng, (128, 96), pixels) for _ in range(4)]
        aided = torch.tensor([model.losses(lesson, rng) for lesson in lessons])
        text += "; copying {:.4f}, texture {:.4f}, pointing {:.4f}".format(*aided.mean(0))
    return text


def train(args: argparse.Namespace) -> None:
    design = DESIGNS[args.design]
    crops, tuning = Crops(args.pictures, "training", design.shares), Crops(args.pictures, "tuning")
    torch.manual_seed(args.seed)
    sample, _ = crops.batch(random.Random(args.seed), args.codec_pairs, 64)
    model = Trainee(design, sample).to(args.device)
    if args.start_from:
        model.start_from(args.start_from)
        model.text_encoder.requires_grad_(False)  # so that concepts keep their meaning
    average = copy.deepcopy(model).requires_grad_(False)
    inner = [p for n, p in model.unet.named_parameters() if p.ndim > 1 and "block" in n]
    optimiser = Optimiser(model, inner)
    stateful: list[nn.Module | torch.optim.Optimizer] = [model, average, *optimiser.parts]

    args.run.mkdir(parents=True, exist_ok=True)
    checkpoint, done, seconds = args.run / "checkpoint.pt", 0, 0.0
    if checkpoint.exists():
        done, seconds, states = torch.load(checkpoint, args.device, weights_only=True)
        for part, state in zip(stateful, states, strict=True):
            part.load_state_dict(state)

    anchors = [weight.detach().clone() for weight in model.unet.parameters()]
    steps = range(done + 1, min(args.steps, args.stop_at or args.steps) + 1)
    course = Course(crops, design, args.seed, args.copy_from, args.batch_pixels)
    loader = DataLoader(
        course, None, sampler=steps, num_workers=args.workers, pin_memory=args.workers > 0
    )
    for step, lesson in zip(steps, loader, strict=True):
        started = time.process_time()
        rng = random.Random(f"noise {args.seed} {step}")  # so that a resumed run is the same run
        torch.manual_seed(rng.getrandbits(63))
        torch.stack(model.losses(lesson, rng)).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        optimiser.step(args.rate, step, args.steps)
        model.zero_grad()
        if design.episode and step % design.episode == 0:
            for anchor, weight in zip(anchors, model.unet.parameters(), strict=True):
                weight.detach().copy_(anchor.lerp_(weight.detach(), 0.5))
        if step % 4 == 0:
            for mean, weight in zip(average.parameters(), model.parameters(), strict=True):
                mean.lerp_(weight.detach(), max(0.02, 4 / (4 + step / 10)))
        seconds += time.process_time() - started

        if step % args.save_every == 0 or step in (args.steps, args.stop_at):
            torch.save((step, seconds, [p.state_dict() for p in stateful]), args.run / "partial")
            (args.run / "partial").replace(checkpoint)
            average.export(args.run / "model")
            held_out = report(average, tuning, args.batch_pixels, step > args.copy_from)
            print(f"step {step}, {seconds / 60:.1f} core-minutes: {held_out}", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--start-from", type=Path, metavar="MODEL", help="train this one further")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--stop-at", type=int, help="pause after this step")
    parser.add_argument("--copy-from", type=int, default=1250, help="step that copying starts at")
    parser.add_argument("--design", choices=DESIGNS, default="plain")
    parser.add_argument("--batch-pixels", type=int, default=32 * 96**2)
    parser.add_argument("--codec-pairs", type=int, default=600)
    parser.add_argument("--rate", type=float, default=2e-3)
    parser.add_argument("--save-every", type=int, default=200)
    parser.add_argument("--workers", type=int, default=0, help="processes that cut crops")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    train(parser.parse_args(argv))


if __name__ == "__main__":
    main()
