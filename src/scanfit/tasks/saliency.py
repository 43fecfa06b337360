"""Where in an image a model finds its evidence: integrated gradients from a blurred copy.

It needs only gradients, so it is the same for frozen, tuned and combined models, in 2D and 3D.
"""

from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from scanfit.pipeline.feed import unit

if TYPE_CHECKING:
    from scanfit.model.model import Model
    from scanfit.tasks.task import PerImage


def affordable(model: "Model") -> tuple[int, int]:
    """How many maps a report has, and their steps. Both are fewer where gradients are dear."""
    pixels = sum(np.prod(member.spec.shape) for member in model.members)
    return 4 if pixels < 100_000 else 2, int(np.clip(100_000 // pixels, 1, 4))


def saliency(model: "Model", image: np.ndarray, column: int, steps: int = 8) -> np.ndarray:
    """For a prepared image and an output, a map of the image's shape with values up to 1."""
    sides, several = np.array(image.shape[1:]), cast("PerImage", model.task).several
    sharp = unit(torch.from_numpy(image.copy())).numpy()
    blurred = gaussian_filter(sharp, (0, *(sides / 6)), truncate=2)
    shares = ((np.arange(steps) + 0.5) / steps).reshape(-1, *[1] * image.ndim)
    path = model.device.tensor((blurred + shares * (sharp - blurred)).astype(np.float32))
    path.requires_grad_()
    gradient = np.zeros_like(sharp)
    for member in model.members:
        member.requires_grad_(False)
        with model.device.precision():
            logits = member.network(path).float()
        score = logits[:, min(column, logits.shape[1] - 1)]
        if not several and logits.shape[1] > 1:
            score = score - logits.mean(dim=1)
        (slopes,) = torch.autograd.grad(member.weight * score.sum(), path)
        gradient += slopes.mean(dim=0).cpu().numpy()
    heat = gaussian_filter(
        np.abs(gradient * (sharp - blurred)).sum(axis=0), (sides / 40).clip(min=1)
    )
    return heat / (heat.max() or 1)
