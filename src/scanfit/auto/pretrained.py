"""Which pretrained trunks `auto` uses on 2D images, and at what size, for the time it has.

No trunk wins everywhere, and their average beats each. With a few hundred cases, frozen features
beat fine-tuning for the same time; with thousands it is the other way round.
"""

from dataclasses import dataclass, replace

from scanfit.auto.hardware import Slowness
from scanfit.nets.spec import NetSpec


@dataclass(frozen=True)
class Trunk:
    """`rate` is images per second at 224 on two AVX2 cores, frozen or in training."""

    name: str
    rate: float
    matrix_share: float
    taps: tuple[int, ...] = ()
    depth: int | None = None
    frozen_layers: tuple[str, ...] = ()
    lr: float = 2e-3
    size: int = 224

    def seconds(self, images: float, slowness: Slowness) -> float:
        return images * (self.size / 224) ** 2 / self.rate * slowness.of(self.matrix_share)

    def at(self, size: int) -> "Trunk":
        return replace(self, size=size - size % 14 if "patch14" in self.name else size)

    def spec(self, channels: int, outputs: int) -> NetSpec:
        shape = self.size, self.size
        return NetSpec(
            self.name, "classify", channels, outputs, shape, taps=self.taps, depth=self.depth
        )


_MOBILE = "mobilenetv3_large_100.ra_in1k"
_EARLY = ("conv_stem", "bn1", "blocks.0", "blocks.1")

DENSENET = Trunk("densenet121.tv_in1k", 24, 0.65, taps=(1, 2, 3, 4))
DINO = Trunk("vit_small_patch14_dinov2.lvd142m", 12.5, 0.5, taps=(2, 5, 8, 11))
#: On X-rays the first half of its blocks serves as well, and elsewhere nearly so.
HALF_DINO = replace(DINO, rate=24, taps=(1, 2, 4, 5), depth=6)
CONVNEXT = Trunk("convnext_tiny.fb_in22k", 16, 0.8, taps=(0, 1, 2, 3))
MOBILENET = Trunk(_MOBILE, 140, 0.4, taps=(1, 2, 3, 4))
TUNED = (
    Trunk(CONVNEXT.name, 4.5, 0.8, lr=2e-4),
    Trunk("efficientnet_b0.ra_in1k", 25, 0.4, frozen_layers=_EARLY),
    Trunk(_MOBILE, 52, 0.4, frozen_layers=_EARLY),
)
#: Without its last stage, MobileNet learns X-rays and ultrasound sooner, but not photographs.
_TUNED_ON_GREY = (*TUNED[:-1], replace(TUNED[-1], rate=70, depth=4))

#: From this many training images on, fine-tuning gets most of the time.
MANY = 2000
#: From this many on, it gets all of a time too short for DINOv2, unless the images are tiny.
_SEVERAL, _TINY = 1000, 64
#: Frozen heads are fitted on at most this many cases, as their cost grows with its cube.
_MOST_ROWS = 6000
#: A small network adds to frozen heads after this many epochs, or this many images in all.
_ENOUGH_EPOCHS, _ENOUGH_IMAGES = 6, 4000
#: A richer one needs twice the epochs, or fewer the more the images exceed `MANY`, down to this.
_RICH_LEAST_EPOCHS = 4


@dataclass(frozen=True)
class Workload:
    """The cases of each split, the images' form, the user's `--size`, and the number of fits."""

    train: int
    val: int
    test: int
    side: int
    channels: int
    size: int | None
    fits: float
    slowness: Slowness

    def frozen_seconds(self, trunks: list[Trunk], rows: int) -> float:
        """To run the trunks once, and to fit each one's head on `rows` cases for every fit."""
        images = (self.train + self.val if self.fits > 1 else rows) + self.test
        head = 0.8 + min(1.4, (rows / 1100) ** 2) + (rows / 2200) ** 2 * self.slowness.matrices
        return sum(1.1 * t.seconds(images, self.slowness) + head * self.fits for t in trunks)


@dataclass(frozen=True)
class Choice:
    frozen: list[Trunk]
    rows: int
    tuned: Trunk | None


def choose(work: Workload, seconds: float, tuning: str) -> Choice:
    """`tuning` says when a network is fine-tuned: `only` that, `always`, with time to `spare`, or
    where it is `needed` because the images are many."""
    seconds -= 4 + (work.train + work.val + work.test) / 1000  # statistics and the report
    many, rows = work.train >= MANY, min(work.train + work.val, _MOST_ROWS)
    choices, share = frozen_choices(work.side, work.size), seconds * (0.15 if many else 1)
    frozen = next((each for each in choices if work.frozen_seconds(each, rows) <= share), [])
    if tuning == "only" or (many and frozen and frozen[0].name == MOBILENET.name):
        frozen = []  # MobileNet alone is too weak to add to a tuned network
    hurried = tuning != "always" and all(trunk.name != DINO.name for trunk in frozen)
    if hurried and not many and work.train >= _SEVERAL and work.side > _TINY:
        tuned, enough = _tuned(work, seconds / work.fits)
        if enough and tuned.size >= 96:
            return Choice([], rows, tuned)
    left = (seconds - work.frozen_seconds(frozen, rows)) / work.fits
    tuned, enough = _tuned(work, left)
    if many:
        pays = tuned.seconds(work.train / 2 + work.test, work.slowness) <= left
    else:
        pays = tuning == "spare" and enough and tuned.size >= 96
    if pays or tuning in ("only", "always"):
        return Choice(frozen, rows, tuned)
    frozen = frozen or choices[-1]
    while rows > 200 and work.frozen_seconds(frozen, rows) > seconds:
        rows = int(rows * 0.8)
    return Choice(frozen, rows, None)


def frozen_choices(side: int, size: int | None) -> list[list[Trunk]]:
    """Sets of trunks, best first. Tiny images are enlarged, as the trunks expect larger ones."""
    base = size or (112 if side <= _TINY else 168 if side <= 168 else 224)
    sizes = [base] if size else [each for each in (224, 168, 112) if each <= base]
    large = size or max(base, 168)
    dense, dino, mobile = DENSENET.at(base), DINO.at(large), MOBILENET.at(large)
    return [
        [dense, dino, CONVNEXT.at(base)],
        [dense, dino],
        *([DENSENET.at(each), mobile, HALF_DINO.at(size or max(each, 168))] for each in sizes),
        [DENSENET.at(sizes[-1]), mobile],
        *(
            [MOBILENET.at(each)]
            for each in (sizes if size else sorted({large, 168, 112, 64})[::-1])
        ),
    ]


def _tuned(work: Workload, seconds: float) -> tuple[Trunk, bool]:
    """The richest network that gets enough epochs, or else a cheap one and False."""
    base = work.size or min(224, max(96, 32 * round(2 * work.side / 32)))
    *rich, cheap = (trunk.at(base) for trunk in (_TUNED_ON_GREY if work.channels == 1 else TUNED))
    if work.train < MANY and work.slowness.matrices > 0.1:
        rich = rich[1:]  # on a CPU, frozen ConvNeXt gives few images as much for far less
    sizes = [base] if work.size else [base, *(s for s in (192, 160, 128, 96, 64) if s < base)]
    rich_epochs = max(_RICH_LEAST_EPOCHS, 2 * _ENOUGH_EPOCHS * min(1, MANY / work.train))
    ladder = [(trunk, rich_epochs) for trunk in rich]
    ladder += [(cheap.at(size), _ENOUGH_EPOCHS) for size in sizes if size >= 96]
    if work.train < MANY:
        ladder.append((cheap.at(work.size or 96), _ENOUGH_IMAGES / work.train))
    for trunk, epochs in [*ladder, (cheap.at(sizes[-1]), _ENOUGH_EPOCHS)]:
        if trunk.seconds(work.train * epochs, work.slowness) <= seconds:
            return trunk, True
    return cheap.at(min(base, work.size or 128)), False
