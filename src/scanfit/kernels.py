"""Stand-ins for PyTorch's kernels that are wrong or slow when a CPU trains."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight
from torch.overrides import TorchFunctionMode

_CONVOLUTIONS = (torch.conv2d, torch.conv3d, torch.conv_transpose2d, torch.conv_transpose3d)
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
        if func is torch.conv2d and _is_thin_shortcut(call := _Call(*args, **kwargs)):
            rows, columns = np.broadcast_to(call.stride, 2)
            args, kwargs = call._replace(input=call.input[..., ::rows, ::columns], stride=1), {}
        if func in _CONVOLUTIONS and torch.is_autocast_enabled("cpu") and _is_tiny(*args, **kwargs):
            with torch.autocast("cpu", enabled=False):
                return func(args[0].float(), *args[1:], **kwargs).bfloat16()
        return func(*args, **kwargs)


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


def _is_thin_shortcut(call: _Call) -> bool:
    """A strided 1×1 kernel on few channels. It fails in any precision, but only in 2D."""
    thin = call.weight.shape[2:] == (1, 1) and call.weight.shape[1] < 16
    return thin and np.max(call.stride) > 1 and call.padding in (0, (0, 0), [0, 0], "valid")


def _is_tiny(
    input: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, *_: Any, **__: Any
) -> bool:
    """A side of the input or output only 1 or 2 long fails in bf16, and costs little in fp32."""
    return weight.requires_grad and min(input.shape[2:]) <= 2 * np.max(stride)


def _is_slow_depthwise(call: _Call) -> bool:
    """With the padding that keeps the size, on maps no narrower than that padding."""
    channels, inputs, height, width = call.weight.shape
    plain = (height // 2, width // 2), (1, 1), channels
    if not (inputs == 1 and height % 2 == width % 2 == 1 and call[4:] == plain):
        return False
    roomy = call.input.shape[3] > width // 2 and not _is_tiny(*call)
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
