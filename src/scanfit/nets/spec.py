"""All that it takes to build a network again."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["classify", "segment", "rubik", "masked"]


@dataclass(frozen=True)
class NetSpec:
    """`name` is one of scanfit's encoders, a timm model, or `custom` for a user's module.

    A classifier resizes its input to `shape`; the other roles train on patches of that shape.
    `strides` has one entry per stage of scanfit's encoders. With `taps`, a timm trunk gives the
    pooled outputs of those blocks instead of its last one. With `depth`, it has only that many.
    With `single_output`, the head gives one logit for two `outputs`.
    """

    name: str
    role: Role
    channels: int
    outputs: int
    shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...] = ()
    hidden: tuple[int, ...] = ()
    hidden_relu: bool = True
    taps: tuple[int, ...] = ()
    depth: int | None = None
    upsample: str = "transposed"
    cubes: int = 0
    single_output: bool = False

    @property
    def dims(self) -> int:
        return len(self.shape)

    @property
    def title(self) -> str:
        return f"{self.name} up to stage {self.depth}" if self.depth else self.name
