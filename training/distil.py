"""Train the critic to see what VGG-16 sees: python -m training.distil PICTURES WEIGHTS"""

import argparse
import random
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from training import vgg
from training.data import Crops
from training.optimiser import Optimiser
from vct.backbone import critic
from vct.backbone.devices import fastest_dtype
from vct.imaging.tensors import blur, luma


def varied(crops: Crops, rng: random.Random, size: int) -> Tensor:
    """Grey crops, some with faint noise, which polishing would exploit if the critic missed it."""
    pixels = luma(crops.batch(rng, 3, size)[0])
    noise = blur(torch.randn_like(pixels), rng.choice((0.1, 0.6, 1.2)))
    return pixels + 0.15 * torch.rand(len(pixels), 1, 1, 1) ** 4 * noise / noise.std()


def distil(args: argparse.Namespace) -> None:
    torch.manual_seed(args.seed)
    rng, crops = random.Random(args.seed), Crops(args.pictures, "training")
    dtype = getattr(torch, fastest_dtype(torch.device("cpu")))
    teacher, student = vgg.Vgg(dtype), critic.Critic()
    heads = nn.ModuleList(map(nn.Linear, critic.WIDTHS, vgg.WIDTHS))
    kernels = [p for p in student.parameters() if p.ndim > 1]
    for kernel in kernels:
        nn.init.kaiming_normal_(kernel)
    optimiser = Optimiser(both := nn.ModuleList([student, heads]), kernels[1:])
    recent = torch.zeros(len(heads))

    # Each of the teacher's channels counts alike, whatever its scale.
    sample = teacher(torch.cat([varied(crops, rng, 96) for _ in range(16)]))
    spreads = [f.float().std((0, 2, 3)) for f in sample]
    scales = [(1 / (s + 0.3 * s.mean())).to(dtype) for s in spreads]

    for step in range(1, args.steps + 1):
        pixels = varied(crops, rng, args.size)
        levels = zip(teacher(pixels), heads, scales, strict=True)
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            errors = []
            for ours, (theirs, head, scale) in zip(student(pixels), levels, strict=True):
                stride = max(ours.size(2) // 36, 1) | 1  # a sample of the positions is enough
                ours, theirs = (x.movedim(1, 3)[:, ::stride, ::stride] for x in (ours, theirs))
                errors.append((head(ours) - scale * theirs).square().mean())
        torch.stack(errors).float().sum().backward()
        nn.utils.clip_grad_norm_(both.parameters(), 1.0, error_if_nonfinite=True)
        optimiser.step(args.rate, step, args.steps)
        both.zero_grad()
        recent.lerp_(torch.stack(errors).detach().float(), max(1 / step, 0.01))
        if step % 200 == 0 or step == args.steps:
            save_file({n: w.half() for n, w in student.state_dict().items()}, args.weights)
            print(f"step {step}:", *(f"{error:.3f}" for error in recent), flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--steps", type=int, default=3600)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--rate", type=float, default=4e-3)
    parser.add_argument("--seed", type=int, default=0)
    distil(parser.parse_args(argv))


if __name__ == "__main__":
    main()
