"""One tile's progress as the whole picture's, with previews that cost nothing until asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.devices import own_modes
from vct.imaging.tensors import to_image
from vct.progress import OnProgress, Progress

STAGES = ("inverting", "tuning", "translating")


@dataclass
class TileProgress:
    progress: OnProgress
    tile: int
    tiles: int
    preview: Callable[[], Image.Image] | None = None

    def __call__(self, report: Progress) -> None:
        if self.tiles > 1:
            done = report.total * (len(STAGES) * self.tile + STAGES.index(report.stage))
            total = report.total * len(STAGES) * self.tiles
            report = replace(report, stage="translating", done=done + report.done, total=total)
        if self.progress:
            self.progress(replace(report, preview=self.preview))

    def watch(self, latent: Tensor, pixels: Tensor, _step: int, estimate: Tensor) -> None:
        """With the content's latent and pixels bound, a hook on fusion's estimates."""
        self.preview = partial(_sketch, estimate, latent, pixels)


def with_canvas(progress: OnProgress, canvas: Tensor) -> OnProgress:
    """For a stage that works on the pixels themselves."""
    return progress and (lambda r: progress(replace(r, preview=partial(to_image, canvas))))


@own_modes()
def _sketch(estimate: Tensor, latent: Tensor, pixels: Tensor) -> Image.Image:
    """Decode by the linear map that best takes the content's latent to its pixels."""
    scale = pixels.size(2) // latent.size(2)
    x, known = (F.pad(z[0].flatten(1).T.cpu(), (0, 1), value=1) for z in (estimate, latent))
    patches = F.pixel_unshuffle(pixels, scale)[0].flatten(1).T
    ridge = 1e-4 * len(known) * torch.eye(known.size(1))
    fitted = x @ torch.linalg.solve(known.T @ known + ridge, known.T @ patches)
    return to_image(F.pixel_shuffle(fitted.T.reshape(1, -1, *latent.shape[2:]), scale))
