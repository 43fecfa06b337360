"""Which pretrained trunks `auto` uses on 2D images, and at what size, for the time it has.

No trunk wins everywhere, and their average beats each. With a few hundred cases, frozen features
beat fine-tuning for the same time; with thousands it is the other way round.
"""

from dataclasses import dataclass, replace

from scanfit.auto.hardware import Slowness


@dataclass(frozen=True)
class Trunk:
    """`rate` is images per second at 224 on two AVX2 cores, frozen or in training."""

    name: str
    rate: float
    matrix_share: float
    taps: tuple[int, ...] = ()
    frozen_layers: tuple[str, ...] = ()
    lr: float = 2e-3
    size: int = 224

    def seconds(self, images: float, slowness: Slowness) -> float:
        return images * (self.size / 224) ** 2 / self.rate * slowness.of(self.matrix_share)

    def at(self, size: int) -> "Trunk":
        return replace(self, size=size - size % 14 if "patch14" in self.name else size)


_MOBILE = "mobilenetv3_large_100.ra_in1k"
_EARLY = ("conv_stem", "bn1", "blocks.0", "blocks.1")

DENSENET = Trunk("densenet121.tv_in1k", 24, 0.65, taps=(1, 2, 3, 4))
DINO = Trunk("vit_small_patch14_dinov2.lvd142m", 12.5, 0.8, taps=(2, 5, 8, 11))
CONVNEXT = Trunk("convnext_tiny.fb_in22k", 16, 0.8, taps=(0, 1, 2, 3))
MOBILENET = Trunk(_MOBILE, 140, 0.4, taps=(1, 2, 3, 4))
TUNED = (
    Trunk(CONVNEXT.name, 4.5, 0.8, lr=2e-4),
    Trunk("efficientnet_b0.ra_in1k", 25, 0.4, frozen_layers=_EARLY),
    Trunk(_MOBILE, 52, 0.4, frozen_layers=_EARLY),
)

#: From this many training images on, fine-tuning gets most of the time.
MANY = 2000
#: Loading a trunk and fitting its head.
_SETUP_SECONDS = 2.5
_ENOUGH_EPOCHS = 6


def frozen_seconds(trunks: list[Trunk], images: int, slowness: Slowness) -> float:
    head = (
        _SETUP_SECONDS * min(1, 0.4 + images / 2000) + (images / 4000) ** 2 * slowness.matrices * 4
    )
    return sum(trunk.seconds(images, slowness) + head for trunk in trunks)


def frozen_choices(side: int, size: int | None) -> list[list[Trunk]]:
    """Sets of trunks, best first. Tiny images are enlarged, as the trunks expect larger ones."""
    base = size or (112 if side <= 64 else 168 if side <= 168 else 224)
    sizes = [base] if size else [s for s in (224, 168, 112) if s <= base]
    large = size or max(base, 168)
    choices = [[DENSENET.at(base), DINO.at(large), CONVNEXT.at(base)]]
    choices += [[DENSENET.at(base), DINO.at(large)]]
    for side in sizes:
        choices += [
            [DENSENET.at(side), DINO.at(min(side, 168))],
            [DENSENET.at(side), MOBILENET.at(base)],
        ]
    choices += [[DENSENET.at(sizes[-1])]]
    return choices + [[MOBILENET.at(side)] for side in (sizes if size else [*sizes, 64])]


def choose_tuned(
    side: int, size: int | None, images: int, time: float, slowness: Slowness
) -> tuple[Trunk, bool]:
    """The richest network that gets enough epochs, or else the cheapest and False."""
    base = size or min(224, max(96, 32 * round(2 * side / 32)))
    smaller = [] if size else [TUNED[-1].at(s) for s in (192, 160, 128, 96, 64) if s < base]
    ladder = [trunk.at(base) for trunk in TUNED] + smaller
    for step, trunk in enumerate(ladder):
        epochs = _ENOUGH_EPOCHS * (2 if step < len(TUNED) - 1 else 1)
        if trunk.seconds(images * epochs, slowness) <= time:
            return trunk, True
    return ladder[max(len(TUNED) - 1, len(ladder) - 3)], False
