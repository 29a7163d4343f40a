"""From regions on a coarse grid to regions whose edges follow the picture."""

import torch
from torch import Tensor
from torch.nn import functional as F

from vct.imaging.filters import guided_filter
from vct.imaging.tensors import blur, to_lab

COLOURS = 40  # that a picture is sorted into
CELL = 8  # pixels to a cell of the grid in which colours vote
REACH = 4.0  # cells: how far a vote carries
VOTE, NEIGHBOURS = 9.0, 3.0  # the weights, in logits, of like colours nearby and of the next pixels
ROUNDS = 4


def snap(coarse: Tensor, pixels: Tensor) -> Tensor:
    """[1, regions, height, width], summing to 1: a dense CRF, by mean field on a bilateral grid."""
    lab, (height, width) = to_lab(pixels), pixels.shape[2:]
    rows, columns = -(-height // CELL), -(-width // CELL)
    y, x = torch.arange(height)[:, None] // CELL, torch.arange(width) // CELL
    cell = (_sorted_colours(blur(lab, 0.6)) * rows + y) * columns + x

    def votes(planes: Tensor) -> Tensor:
        grid = planes.new_zeros(planes.size(1), COLOURS * rows * columns)
        grid.index_add_(1, cell.flatten(), planes[0].flatten(1))
        return blur(grid.view(-1, COLOURS, rows, columns), REACH).flatten(1)[None, :, cell]

    shares = F.interpolate(coarse, (height, width), mode="bilinear")
    prior, voters = (shares + 0.002).log(), votes(torch.ones_like(shares[:, :1]))
    for _ in range(ROUNDS):
        shares = (prior + VOTE * votes(shares) / voters + NEIGHBOURS * blur(shares, 1.5)).softmax(1)
    shares = guided_filter(blur(shares, 0.6), lab, 2, 15).clamp(min=0)
    return shares / shares.sum(1, keepdim=True)


def main_islands(matte: Tensor) -> Tensor:
    """Without specks, and with pinholes closed."""

    def specks(area: Tensor, share: float) -> Tensor:
        islands = _islands(area)
        is_small = islands.flatten().bincount() < share * (matte > 0.5).sum()
        return (is_small[islands] & area).float()

    kept = (matte > 0.5) * (1 - specks(matte > 0.5, 0.03))
    holes = F.max_pool2d(specks(matte <= 0.5, 0.002), 5, 1, 2)
    return (matte * F.max_pool2d(kept, 7, 1, 3)).maximum(holes)


def without_ground(matte: Tensor, pixels: Tensor) -> Tensor:
    """Less the patches near its edge whose colours are the ground's, as between whiskers."""
    colours = _sorted_colours(blur(to_lab(pixels), 2)).flatten()
    depth = blur(matte, matte.sum().sqrt().item() / 25 + 0.1)
    inside, outside = (
        colours.bincount(x.flatten(), COLOURS) / (x.sum() + 1)
        for x in ((depth > 0.98).float(), 1 - matte)
    )
    is_ground = (outside > 4 * inside + 0.002)[colours].view_as(matte) * (depth < 0.98)
    return matte * (1 - 2 * blur(is_ground.float(), 3)).clamp(min=0)


def island_at(matte: Tensor, x: int, y: int) -> Tensor:
    islands = _islands(matte > 0.5)
    return matte * F.max_pool2d((islands == islands[y, x]).float()[None, None], 7, 1, 3)


def _islands(area: Tensor) -> Tensor:
    """[height, width]: the number of each pixel's island, and 0 outside the area."""
    from skimage.measure import label  # slow to import

    return torch.from_numpy(label(area[0, 0].numpy())).long()


def _sorted_colours(lab: Tensor) -> Tensor:
    """Each pixel's nearest of some typical colours, [height, width]."""
    colours = lab[0].flatten(1).T * torch.tensor([0.6, 1, 1])  # shade says least about a thing
    centres = k_means(colours[:: max(len(colours) // 8000, 1) | 1], COLOURS)
    return torch.cdist(colours, centres).argmin(1).view(lab.shape[2:])


def k_means(points: Tensor, count: int, rounds: int = 10) -> Tensor:
    """The centres. They start as far apart as can be, so nothing is random."""
    centres, distances = [], (points - points.mean(0)).square().sum(1)
    for _ in range(count):
        centres.append(points[distances.argmax()])
        distances = distances.minimum((points - centres[-1]).square().sum(1))
    means = torch.stack(centres)
    for _ in range(rounds):
        members = F.one_hot(torch.cdist(points, means).argmin(1), count).float()
        means = (members.T @ points + 1e-3 * means) / (members.sum(0)[:, None] + 1e-3)
    return means
