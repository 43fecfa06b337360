"""Optimisers and learning-rate schedules."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from scanfit.recipe.recipe import Recipe

_WARM_UP, _DECAY = 0.05, 0.7


class Muon(Optimizer):
    """Momentum, orthogonalised by Newton-Schulz steps and scaled to the size of an Adam update.

    PyTorch's own takes no convolutions and computes in bf16, which many CPUs only emulate.
    """

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            state = self.state[parameter]
            if not state:
                state["momentum"] = torch.zeros_like(parameter)
            ahead = parameter.grad.lerp(state["momentum"].lerp_(parameter.grad, 0.1), 0.9)
            update = ahead.movedim(1, -1)  # as it lies in memory, so that nothing is copied
            matrix = orthogonal(update.flatten(1))
            update = matrix.reshape(update.shape).movedim(-1, 1) * (0.2 * max(matrix.shape) ** 0.5)
            parameter.sub_(update.add_(parameter, alpha=group["weight_decay"]).mul_(group["lr"]))


def orthogonal(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, taken on the Gram matrix, which is the smaller one.

    Its rounding errors grow with each step, so it is computed anew after the second.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for steps in (2, 3):
        gram = matrix @ matrix.T
        product = factor = _factor(gram)
        for _ in range(steps - 1):
            gram = factor @ gram @ factor
            factor = _factor(gram)
            product = factor @ product
        matrix = product @ matrix
    return matrix


def _factor(gram: Tensor) -> Tensor:
    factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    factor.diagonal().add_(3.4445)
    return factor


def make_optimisers(network: nn.Module, recipe: Recipe) -> list[Optimizer]:
    """A trunk with a lower learning rate has optimisers of its own."""
    shares: dict[float, list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            share = recipe.trunk_lr_share if name.startswith("trunk.") else 1
            shares.setdefault(share, []).append(parameter)
    return [
        each if share == 1 else _slowed(each, share)
        for share, trained in shares.items()
        for each in _optimisers(trained, recipe)
    ]


def _slowed(optimiser: Optimizer, share: float) -> Optimizer:
    """The step sets one rate for all, which on a GPU is a tensor that a recorded step reads."""
    (group,) = optimiser.param_groups
    optimiser.register_step_pre_hook(
        lambda *_: group.update(set=group["lr"], lr=share * group["lr"])
    )
    optimiser.register_step_post_hook(lambda *_: group.update(lr=group.pop("set")))
    return optimiser


def _optimisers(trained: list[Tensor], recipe: Recipe) -> list[Optimizer]:
    """`muon` takes the convolutions that mix channels, and leaves the rest to AdamW."""
    options: dict[str, Any] = {"lr": recipe.lr, "weight_decay": recipe.weight_decay, "fused": True}
    if recipe.optimizer == "sgd":
        return [torch.optim.SGD(trained, momentum=0.9, **options)]
    if recipe.optimizer == "adam":
        return [torch.optim.Adam(trained, **options)]
    mixing = {
        p: None
        for p in trained
        if recipe.optimizer == "muon" and p.ndim > 3 and min(p.shape[:2]) >= 8
    }
    adamw = torch.optim.AdamW(
        [parameter for parameter in trained if parameter not in mixing], **options
    )
    return [adamw, Muon(mixing, recipe.weight_decay)] if mixing else [adamw]


def learning_rate(recipe: Recipe, progress: float) -> float:
    """`decay` warms up, holds, and falls to nothing; `steps` drops tenfold at 50% and at 75%."""
    if recipe.schedule == "decay":
        return recipe.lr * min((progress + 0.005) / _WARM_UP, 1, (1 - progress) / _DECAY)
    drops = (progress >= 0.5) + (progress >= 0.75) if recipe.schedule == "steps" else 0
    return recipe.lr * 0.1**drops
