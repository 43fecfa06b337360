"""Stand-ins for PyTorch's kernels that are wrong, slow or missing on some device."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight
from torch.overrides import TorchFunctionMode

_CONVOLUTIONS = (
    *(torch.conv1d, torch.conv2d, torch.conv3d, torch.convolution),
    *(torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d),
)
#: oneDNN's fast kernel for a depthwise weight gradient takes this many columns at most.
_STRIP = 3


class _Call(NamedTuple):
    """The arguments of `conv2d`."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None = None
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1


class RightKernels(TorchFunctionMode):
    """Avoids the convolutions whose weight gradient oneDNN gets wrong, or hangs or crashes on."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (torch.conv1d, torch.conv2d) and _is_thin(call := _Call(*args, **kwargs)):
            args, kwargs = _without_stride(call), {}
        if func not in _CONVOLUTIONS or not torch.is_autocast_enabled("cpu"):
            return func(*args, **kwargs)
        call = _Call(*args[:4], **{key: kwargs[key] for key in _Call._fields[:4] if key in kwargs})
        if not call.weight.requires_grad:
            return func(*args, **kwargs)
        if not _has_tiny_input(call) and min(_sides(output := func(*args, **kwargs), call)) > 2:
            return output
        args, kwargs = map(_as_fp32, args), {key: _as_fp32(value) for key, value in kwargs.items()}
        with torch.autocast("cpu", enabled=False):
            return func(*args, **kwargs).bfloat16()


def resample(images: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    """`F.grid_sample` with zeros outside and `align_corners=False`, on any device.

    For volumes, some releases of PyTorch lack `nearest` on MPS, and misread a permuted grid there.
    """
    if not (images.is_mps and images.ndim == 5):
        return F.grid_sample(images, grid, mode, align_corners=False)
    if mode != "nearest":
        return F.grid_sample(images.contiguous(), grid.contiguous(), mode, align_corners=False)
    index, inside = torch.zeros_like(grid[..., 0], dtype=torch.int64), []
    for side, places in zip(images.shape[2:], reversed(grid.unbind(-1)), strict=True):
        nearest = (((places + 1) * side - 1) / 2).round()
        inside.append((nearest >= 0) & (nearest < side))
        index = index * side + nearest.clamp(0, side - 1).long()
    found = images.flatten(2).gather(2, index.flatten(1)[:, None].expand(-1, images.shape[1], -1))
    return found.unflatten(2, index.shape[1:]) * (inside[0] & inside[1] & inside[2])[:, None]


def fast_kernels() -> AbstractContextManager[Any]:
    """Only for timm's networks: a user's module may checkpoint its activations, and these
    stand-ins would be missing when it computes them again."""
    trains_in_bf16 = torch.is_autocast_enabled("cpu") and torch.is_grad_enabled()
    return _FastKernels() if trains_in_bf16 else nullcontext()


class _FastKernels(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.conv2d and _is_slow_depthwise(call := _Call(*args, **kwargs)):
            maps, weight = call.input.bfloat16(), call.weight.bfloat16()
            stride = np.broadcast_to(call.stride, 2).tolist()
            return _Depthwise.apply(maps, weight, call.bias, stride)
        if func in (Tensor.mean, F.adaptive_avg_pool2d) and _pools_whole_maps(func, args, kwargs):
            # Unlike their own, this gradient is channels-last, as the layers before them need it.
            return F.avg_pool2d(args[0], args[0].shape[2:])
        return func(*args, **kwargs)


def _is_thin(call: _Call) -> bool:
    """A strided 1×1 kernel on few channels. It fails in any precision, but not in 3D."""
    thin = max(call.weight.shape[2:]) == 1 and call.weight.shape[1] < 16
    return thin and np.max(call.stride) > 1


def _without_stride(call: _Call) -> _Call:
    """A 1×1 kernel gives the same on just the pixels where it would land."""
    dims, maps = call.weight.ndim - 2, call.input
    if not isinstance(call.padding, str) and np.any(call.padding):
        maps = F.pad(maps, np.broadcast_to(call.padding, dims)[::-1].repeat(2).tolist())
    steps: list[Any] = [slice(None, None, n) for n in np.broadcast_to(call.stride, dims).tolist()]
    return call._replace(input=maps[..., *steps], stride=1, padding=0)


def _has_tiny_input(call: _Call) -> bool:
    """A side of the input or output only 1 or 2 long fails in bf16, and costs little in fp32.

    Maps under half as wide as their kernel count as tiny too, to be safe.
    """
    sides = _sides(call.input, call)
    overhung = any(2 * side < k for side, k in zip(sides, call.weight.shape[2:], strict=False))
    return overhung or min(sides) <= 2 * np.max(call.stride)


def _sides(maps: Tensor, call: _Call) -> tuple[int, ...]:
    """PyTorch computes a 1D convolution on maps of one row."""
    dims = call.weight.ndim - 2
    return (*maps.shape[-dims:], *[1] * (dims == 1))


def _as_fp32(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) else value


def _is_slow_depthwise(call: _Call) -> bool:
    """With the padding that keeps the size, on maps no narrower than that padding."""
    channels, inputs, height, width = call.weight.shape
    plain = (height // 2, width // 2), (1, 1), channels
    if not (inputs == 1 and height % 2 == width % 2 == 1 and call[4:] == plain):
        return False
    roomy = call.input.ndim == 4 and not _has_tiny_input(call)
    return roomy and (width > _STRIP or np.max(call.stride) > 1)


def _pools_whole_maps(func: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    if func is Tensor.mean:
        whole = args[1:] == ((2, 3),) and kwargs == {"keepdim": True}
    else:
        whole = args[1:] in ((1,), ((1, 1),))
    return whole and args[0].ndim == 4 and args[0].requires_grad


class _Depthwise(torch.autograd.Function):
    """oneDNN's bf16 gradients take up to 100 times as long as the convolution, where it has a
    stride or a wide kernel. These are put together from the kernels that are fast."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor | None, stride: Any) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride, ctx.padding = stride, [side // 2 for side in weight.shape[2:]]
        return F.conv2d(maps, weight, bias, stride, ctx.padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight), (gradient,), needed = ctx.saved_tensors, gradients, ctx.needs_input_grad
        return (
            _of_maps(gradient, maps, weight, ctx.stride, ctx.padding) if needed[0] else None,
            _of_weight(gradient, maps, weight, ctx.stride, ctx.padding) if needed[1] else None,
            gradient.sum((0, 2, 3)) if needed[2] else None,
            None,
        )


def _of_maps(gradient: Tensor, maps: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
    """The mirrored kernel, run over the gradient with zeros where the stride skipped."""
    spread = gradient
    if gradient.shape != maps.shape:
        spread = torch.zeros_like(maps)
        spread[..., :: stride[0], :: stride[1]] = gradient
    return F.conv2d(spread, weight.flip(2, 3), padding=padding, groups=len(weight))


def _of_weight(gradient: Tensor, maps: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
    """A strip of the kernel's columns at a time, each with the columns of the maps that it saw."""
    (rows, columns), found = padding, []
    for at, strip in enumerate(weight.split(_STRIP, dim=3)):
        left = columns - at * _STRIP
        seen = F.pad(maps, (left, strip.shape[3] - 1 - left, rows, rows))
        found.append(conv2d_weight(seen, strip.shape, gradient, stride, groups=len(weight)))
    return torch.cat(found, dim=3)
