"""Whether a reference is a print or a drawing, and where it is calm."""

from dataclasses import dataclass

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.critic import PRINTS, Critic
from vct.imaging.reading import Picture
from vct.imaging.tensors import blur, energy, luma, mostly_visible, ramp, to_pixels, working_size

SIDE = 512  # at which a reference is judged, whatever the working size

# Each pair is where a thing starts to hold, and where it holds wholly. Pixels are from −1 to 1.
CALM = 0.3, 0.14  # a place's contrast, beside that of the reference's busy places
PLAIN = 0.03, 0.012  # the contrast of a place in the content
PRINTED = 0.74, 0.85  # the probe's belief
FIELDS = 0.04, 0.07  # the share of the reference that lies in wide, calm areas
HATCHED = 0.06, 0.08  # the share of the reference that is thin, dark lines
ONE_HUE = 0.07, 0.055  # the spread of its hues
PAPER = 0.6, 0.7  # its median lightness, within its range


@dataclass(frozen=True)
class Manner:
    """Each number is from 0 to 1."""

    calm: Tensor  # [1, 1, height, width]: bare paper, or a flat field
    printed: float  # flat fields with clean edges
    drawn: float  # lines in one colour, on paper

    @classmethod
    def of(cls, critic: Critic, reference: Picture) -> "Manner":
        pixels, opacity = to_pixels(reference, working_size(reference.rgb.size, SIDE, 4))
        contrast, seen, grey = _contrast(pixels), mostly_visible(opacity), luma(pixels)
        calm = opacity * ramp(contrast / (contrast[seen].quantile(0.9) + 1e-3), *CALM)
        probe = load_file(PRINTS)["weights"]
        printed = ramp(torch.sigmoid(described(critic, pixels, opacity) @ probe), *PRINTED)
        printed *= ramp((blur(calm, 4)[seen] > 0.85).float().mean(), *FIELDS)

        closed = -F.max_pool2d(-F.max_pool2d(grey, 5, 1, 2), 5, 1, 2)
        hatched = ramp((closed - grey > 0.3)[seen].float().mean(), *HATCHED)
        dark, middle, light = grey[seen].quantile(torch.tensor([0.01, 0.5, 0.99]))
        on_paper = ramp(_hue_spread(pixels, seen), *ONE_HUE) * ramp(
            (middle - dark) / (light - dark + 1e-3), *PAPER
        )
        return cls(calm, float(printed), float(on_paper * hatched.maximum(printed)))


def described(critic: Critic, pixels: Tensor, opacity: Tensor) -> Tensor:
    """What the probe reads: the logarithms of the critic's mean features, and a 1."""
    grey, seen = luma(pixels), mostly_visible(opacity)
    grey = 0.4 * (grey - grey[seen].mean()) / (grey[seen].std(correction=0) + 0.05)
    means = []
    for level in critic(grey):
        shares = F.adaptive_avg_pool2d(opacity, (level.size(2), level.size(3))).flatten()
        means.append(level[0].flatten(1).float().cpu() @ (shares / shares.sum()))
    return F.pad((torch.cat(means) + 0.003).log(), (0, 1), value=1)


def plain_areas(pixels: Tensor) -> Tensor:
    return ramp(_contrast(pixels), *PLAIN)


def _hue_spread(pixels: Tensor, seen: Tensor) -> Tensor:
    """Beyond what one ink on a toned paper gives."""
    colours, grey = (x[0, :, seen[0, 0]] for x in (pixels, luma(pixels)))
    colours, grey = (x - x.mean(1, keepdim=True) for x in (colours, grey))
    slopes = (colours * grey).mean(1, keepdim=True) / (grey.square().mean() + 1e-6)
    return (colours - slopes * grey).std(1, correction=0).max()


def _contrast(pixels: Tensor) -> Tensor:
    grey = luma(pixels)
    return energy(blur(grey, 0.6) - blur(grey, 2), 2).sqrt()
