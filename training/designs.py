"""The choices that a training run can make, and the combinations that have been compared."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Design:
    widths: tuple[int, ...] = (96, 128, 192)
    patch: int = 4  # the codec's side, in pixels
    channels: int = 24  # that it keeps of a patch
    crops: tuple[int, ...] = (64, 96, 96, 64, 96, 128, 96, 192)  # sides, taken in turn
    shares: tuple[float, float, float] = (0.58, 0.22, 0.20)  # of paintings, photos and patterns
    episode: int = 0  # steps on one painting, after which the weights go halfway back (Reptile)
    texture: float = 0  # the weight of the critic's loss on the denoised picture


DESIGNS = {
    "plain": Design(),
    "narrow": Design(widths=(64, 96, 128)),
    "large-crops": Design(crops=(192, 256)),
    "coarse-codec": Design(patch=8, channels=48, crops=(96, 128, 192)),
    "no-patterns": Design(shares=(0.78, 0.22, 0)),
    "episodes": Design(episode=4),
    "texture": Design(texture=4),
}
