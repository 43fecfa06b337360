"""A light decoder on any of timm's encoders, for pictures and for the slices of volumes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scanfit.device import channels_last, in_fp32
from scanfit.errors import ScanfitError
from scanfit.kernels import fast_kernels
from scanfit.nets.encoders import conv_block, conv_norm
from scanfit.nets.pretrained import create_trunk
from scanfit.nets.spec import NetSpec
from scanfit.nets.unet import favour_background, padded_to

_WIDTH, _DETAIL_WIDTH = 48, 16
#: The decoder stops at this stride. Outlines between its pixels are interpolated.
_FINEST = 4
#: The head's input is this many times as large, so that it gets sure of its answers in few steps.
_GAIN = 5
_ONE = (1, 1)


class Pyramid(nn.Module):
    """Adds each level of the encoder to the one above, as a feature pyramid does.

    With `spec.detail`, a thin branch at that stride brings back what is too fine for the encoder.
    A volume loses `spec.context` slices at each end, which only their neighbours look at.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: NetSpec, weights: str | None) -> None:
        super().__init__()
        self.spec, channels = spec, spec.channels * (1 + 2 * spec.context)
        self.trunk: Any = create_trunk(spec.on_slices(), weights)
        settings = self.trunk.pretrained_cfg
        usual = settings if channels in (1, 3) else {"mean": [0.5] * channels, "std": [0.25]}
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(usual[name]).view(-1, 1, 1))
        #: A transformer takes only the square that it was built for.
        self.side = spec.plane[0] if settings.get("fixed_input_size") else 0
        self.levels, widths, self.stride = self._levels()
        self.multiple = [1 if axis == spec.slice_axis else self.stride for axis in range(spec.dims)]
        self.trunk.prune_intermediate_layers(self.levels, prune_norm=True, prune_head=True)
        self.decoder = nn.ModuleDict(
            {
                "across": nn.ModuleList(conv_norm(width, _WIDTH, _ONE, 1) for width in widths),
                "down": nn.ModuleList(conv_block(_WIDTH, _WIDTH, _ONE) for _ in widths),
            }
        )
        if spec.detail:
            self.decoder["detail"] = conv_block(len(self.mean), _DETAIL_WIDTH, (spec.detail,) * 2)
            self.decoder["narrow"] = nn.Conv2d(_WIDTH, _DETAIL_WIDTH, 1, bias=False)
            self.decoder["join"] = conv_block(_DETAIL_WIDTH, _DETAIL_WIDTH, _ONE)
        self.head = nn.Conv2d(_DETAIL_WIDTH if spec.detail else _WIDTH, spec.outputs, 1)
        self.head.weight.data /= _GAIN
        favour_background(self.head)

    def forward(self, images: Tensor) -> Tensor:
        if (axis := self.spec.slice_axis) is None:
            return self._pictures(images)
        slices, span = images.movedim(2 + axis, 1), 2 * self.spec.context
        count = slices.shape[1] - span
        stacks = torch.cat([slices[:, at : at + count] for at in range(span + 1)], dim=2)
        return self._pictures(stacks.flatten(0, 1)).unflatten(0, (-1, count)).movedim(1, 2 + axis)

    def _pictures(self, images: Tensor) -> Tensor:
        x, inside = padded_to(images, (self.stride,) * 2)
        x, decoder = channels_last((x - self.mean) / self.std), self.decoder
        maps, layers = self._maps(x, self.levels), (decoder["across"], decoder["down"])
        y = None
        for level, across, down in reversed(list(zip(maps, *layers, strict=True))):  # type: ignore[call-overload]
            y = down(across(level) if y is None else across(level) + _enlarged(y, level))
        assert y is not None
        if self.spec.detail:
            fine = decoder["detail"](x)
            y = decoder["join"](fine + _enlarged(decoder["narrow"](y), fine))
        return _enlarged(in_fp32(self.head, _GAIN * y).contiguous(), x)[inside].contiguous()

    def _maps(self, x: Tensor, levels: list[int] | None) -> list[Tensor]:
        if self.side:
            x = F.interpolate(x, (self.side,) * 2, mode="bilinear")
        with fast_kernels():
            return self.trunk.forward_intermediates(
                x, indices=levels, intermediates_only=True, stop_early=True
            )

    def _levels(self) -> tuple[list[int], list[int], int]:
        """The last block at each stride, their widths, and the largest stride."""
        side = self.side or 64
        try:
            with torch.no_grad():
                every = list(range(self.spec.depth)) if self.spec.depth else None
                maps = self.eval()._maps(torch.zeros(1, len(self.mean), side, side), every)
        except (RuntimeError, AssertionError, AttributeError, ValueError) as error:
            raise ScanfitError(
                f"The model {self.spec.name} gives no feature maps for masks at a size of {side}: "
                f"{error}. Choose another --size or model."
            ) from error
        strides = {round(side / level.shape[-1]): at for at, level in enumerate(maps)}
        levels = [at for stride, at in strides.items() if stride >= min(_FINEST, max(strides))]
        return levels, [maps[at].shape[1] for at in levels], 1 if self.side else max(strides)


def _enlarged(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, like.shape[2:], mode="bilinear")
