"""How one network is trained. A named recipe is only a set of these values."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Augment:
    """Spreads of the random changes. `shift` and `elastic_*` are shares of the side.

    The elastic field is uniform noise, smoothed by a Gaussian of `elastic_sigma` and scaled by
    `elastic_alpha`: the defaults are sigma 30 and alpha 1000 at a side of 512.
    """

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    degrees: float = 0.0
    zoom: float = 0.0
    shift: float = 0.0
    stretch: float = 0.0
    contrast: float = 0.0
    gamma: float = 0.0
    colour: float = 0.0
    elastic: float = 0.0
    elastic_alpha: float = 1000 / 512
    elastic_sigma: float = 30 / 512
    mirror: bool = False


@dataclass(frozen=True)
class Recipe:
    """docs/recipes.md describes each value. None leaves the choice to the planner."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    name: str = "auto"

    model: str | None = None
    init: str = "imagenet"
    size: int | None = None
    crop: bool = False
    hidden: tuple[int, ...] = ()
    hidden_relu: bool = True
    single_output: bool = False
    strides: tuple[tuple[int, ...], ...] = ()
    depth: int | None = None
    frozen: bool = False
    frozen_layers: tuple[str, ...] = ()
    upsample: Literal["transposed", "dense"] = "transposed"

    optimizer: Literal["muon", "adamw", "adam", "sgd"] = "adamw"
    lr: float = 1e-3
    trunk_lr_share: float = 1.0
    weight_decay: float = 0.0
    batch_size: int = 32
    epochs: int | None = None
    steps: int | None = None
    schedule: Literal["decay", "steps", "constant"] = "decay"
    keep: Literal["last", "loss", "auc"] = "last"
    balance: float = 0.0
    augment: Augment = Augment()
    threshold: str = "youden"

    grid: tuple[int, ...] = (2, 2, 2)
    permutations: int = 100
    loss_weights: tuple[float, float, float] = (1.0, 1.0, 1.0)
    hidden_share: float = 0.6
