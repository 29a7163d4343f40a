"""The thing at a point, as a matte."""

import torch
from torch import Tensor

from vct.parts.mattes import island_at, main_islands
from vct.parts.seeing import Sight, split_of


def select(sight: Sight, x: int, y: int) -> Tensor:
    """[1, 1, height, width]: the sky; skin, hair or clothes; a whole subject; or a region."""
    token = int(sight.token_at(torch.tensor(complex(x, y))))
    if sight.sky[0, 0, y, x] > 0.5:
        return main_islands(sight.sky)
    if sight.has_person:
        other, skin, features, *rest = sight.person.split(1, 1)
        for part in (skin + features, *rest):
            if part[0, 0, y, x] > 0.5:
                return main_islands(part)
        subject = sight.subject * other
    else:
        subject = sight.subject
    if not sight.is_scene and subject[0, 0, y, x] > 0.5:
        return island_at(subject, x, y)
    return main_islands(sight.chosen(_grown(sight, token)))


def _grown(sight: Sight, token: int) -> Tensor:
    """The tokens that are like this one, and like those."""
    parts = sight.parts.flatten(0, 1)
    cosines = parts @ parts.T
    chosen = cosines[token] >= cosines[token].topk(min(12, len(parts))).values[-1]
    first = cosines[:, chosen].mean(1)
    for _ in range(3):
        alike = sight.shared(cosines[:, chosen].mean(1).lerp(first, 0.2))
        chosen = alike >= split_of(alike).minimum(alike[token] - 0.3 * alike.std())
    return chosen
