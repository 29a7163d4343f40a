"""Measures for matching parts that owe nothing to DINOv2."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from skimage.color import rgb2lab
from torch.nn import functional as F
from transformers import ViTForImageClassification

from vct.imaging.reading import Picture
from vct.imaging.tensors import to_pixels
from vct.style.structure import find_faces

CLASSIFIER = "google/vit-base-patch16-224"
LEAST_REGION = 0.005  # of a picture


@cache
def _classifier() -> Any:
    return ViTForImageClassification.from_pretrained(CLASSIFIER, use_kernels=False)


@torch.no_grad()
def _seen(image: Image.Image) -> Any:
    return _classifier()(to_pixels(Picture(image), (224, 224))[0], output_hidden_states=True)


def named(image: Image.Image) -> list[str]:
    """The classifier's top two."""
    return [
        _classifier().config.id2label[k] for k in _seen(image).logits[0].topk(2).indices.tolist()
    ]


def layout_distance(one: Image.Image, other: Image.Image) -> float:
    """The structure score, on the classifier's sixth layer."""
    patches = (_seen(image).hidden_states[6][0, 1:] for image in (one, other))
    units = (F.normalize(x - x.mean(0), dim=1) for x in patches)
    return 1 - torch.stack([(x @ x.T).flatten() for x in units]).corrcoef()[0, 1].item()


def regions_of(file: Path) -> np.ndarray:
    """A number for each pixel's region, from a picture in which each has a colour."""
    return (np.asarray(Image.open(file).convert("RGB")) > 127) @ (4, 2, 1)


def regional_distance(images: list[Image.Image], regions: list[np.ndarray]) -> float:
    """Sliced Wasserstein in CIELAB within each region that both have, by the root of its area."""
    directions = np.random.default_rng(0).normal(size=(3, 64))
    directions /= np.linalg.norm(directions, axis=0)
    labs = [
        rgb2lab(np.asarray(x.resize(r.shape[::-1]))) for x, r in zip(images, regions, strict=True)
    ]
    gaps, weights = [], []
    for k in range(8):
        if all((r == k).mean() > LEAST_REGION for r in regions):
            seen = (lab[r == k][::3] @ directions for lab, r in zip(labs, regions, strict=True))
            ours, theirs = (np.quantile(x, (np.arange(64) + 0.5) / 64, 0) for x in seen)
            gaps.append(np.abs(ours - theirs).mean())
            weights.append((regions[0] == k).sum() ** 0.5)
    return float(np.average(gaps, weights=weights))


def edges_kept(result: Image.Image, content: Image.Image) -> float:
    """The correlation of gradient magnitudes."""
    greys = (np.asarray(x.resize(content.size).convert("L"), float) for x in (result, content))
    return float(np.corrcoef([np.hypot(*np.gradient(grey)).ravel() for grey in greys])[0, 1])


def face_lightening(result: Image.Image, content: Image.Image) -> float:
    """The mean rise in L* on the face that scikit-image's detector finds in the content."""
    face = find_faces(to_pixels(Picture(content), content.size)[0])[0, 0].numpy() == 1
    after, before = (rgb2lab(np.asarray(x))[..., 0][face].mean() for x in (result, content))
    return float(after - before)
