"""How far a result is from its content's structure and its reference's palette and texture.

Every score is a distance: 0 is the same, and lower is better.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from skimage.color import rgb2lab
from torch import Tensor
from torch.nn import functional as F

from vct.backbone.devices import choose_device, own_modes
from vct.backbone.downloads import FEATURES, fetch_weights
from vct.backbone.features import Dino
from vct.evaluation.resnet import ResNet
from vct.imaging.reading import Picture, PictureSource, read_picture
from vct.imaging.tensors import luma, to_pixels, working_size

STRUCTURE_MODEL, TEXTURE_MODEL = FEATURES, "microsoft/resnet-50"
ADVICE = "scoring needs it, and downloads it once"
SIDE = 512  # pictures are compared at this size, whatever their own


@dataclass(frozen=True)
class Scores:
    structure: float
    palette: float
    texture: float
    answer: float | None = None  # only where the right answer is known


class Scorer:
    """Call it with a result, its content, its reference and, if it is known, the right answer."""

    @own_modes()
    def __init__(self, device: str = "auto") -> None:
        chosen = choose_device(device)
        self.dino = Dino(fetch_weights(STRUCTURE_MODEL, ADVICE), chosen)
        self.resnet = ResNet(fetch_weights(TEXTURE_MODEL, ADVICE), chosen)
        self._similarities = lru_cache(16)(self._self_similarity)
        self._textures = lru_cache(16)(self._texture)

    @own_modes()
    def __call__(
        self,
        result: PictureSource,
        content: PictureSource,
        reference: PictureSource,
        answer: PictureSource | None = None,
    ) -> Scores:
        result, content, reference = map(read_picture, (result, content, reference))
        grid = working_size(content.rgb.size, 24 * 14, 14)
        layouts = [self._self_similarity(result, grid), self._similarities(content, grid)]
        pairs = zip(self._texture(result), self._textures(reference), strict=True)
        texture = [(ours - theirs).abs().mean() / theirs.std(1).mean() for ours, theirs in pairs]
        return Scores(
            structure=1 - torch.stack(layouts).corrcoef()[0, 1].item(),
            palette=(_colours(result) - _colours(reference)).abs().mean().item(),
            texture=torch.stack(texture).mean().item(),
            answer=None if answer is None else _answer_distance(result, read_picture(answer)),
        )

    def _self_similarity(self, picture: Picture, size: tuple[int, int]) -> Tensor:
        """The cosine between every two patches, halfway up DINOv2."""
        patches = self.dino.after(to_pixels(picture, size)[0], 6)
        patches = F.normalize(patches - patches.mean(0), dim=1)  # the mean is mostly style
        return (patches @ patches.T).flatten()

    def _texture(self, picture: Picture) -> list[Tensor]:
        """Each channel's quantiles in ResNet's first two stages, blind to colour and contrast."""
        grey = luma(_pixels(picture))
        grey = (grey - grey.mean()) / (grey.std() + 0.02)
        return [_quantiles(x[0].flatten(1)) for x in self.resnet(grey.expand(1, 3, -1, -1))]


def _pixels(picture: Picture) -> Tensor:
    return to_pixels(picture, working_size(picture.rgb.size, SIDE, 4))[0]


def _quantiles(rows: Tensor, count: int = 64) -> Tensor:
    """The mean gap between two rows' quantiles is their Wasserstein distance."""
    ordered = torch.from_numpy(np.sort(rows.cpu().numpy()))  # several times quicker than torch's
    return ordered[:, ((torch.arange(count) + 0.5) / count * rows.size(1)).long()]


def _lab(picture: Picture, size: tuple[int, int], resample: Image.Resampling) -> Tensor:
    lab = rgb2lab(np.asarray(picture.rgb.resize(size, resample)))
    return torch.from_numpy(lab).float().permute(2, 0, 1)


def _colours(picture: Picture) -> Tensor:
    """Quantiles along 64 directions in CIELAB."""
    directions = torch.randn(64, 3, generator=torch.Generator().manual_seed(0))
    lab = _lab(picture, (256, 256), Image.Resampling.BOX)
    return _quantiles(F.normalize(directions, dim=1) @ lab.flatten(1))


def _answer_distance(result: Picture, answer: Picture) -> float:
    """The CIELAB distance between 32 px tiles' mean colours and spectra, which ignores phase."""
    size = working_size(answer.rgb.size, SIDE, 32)
    descriptions = []
    for picture in (result, answer):
        tiles = _lab(picture, size, Image.Resampling.LANCZOS).unfold(1, 32, 32).unfold(2, 32, 32)
        spectrum = torch.fft.fft2(tiles, norm="forward").flatten(3)
        descriptions.append(torch.cat([spectrum[..., :1].real, spectrum[..., 1:].abs()], dim=3))
    return (descriptions[0] - descriptions[1]).square().sum((0, 3)).sqrt().mean().item()
