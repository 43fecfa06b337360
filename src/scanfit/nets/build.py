"""From a specification to a network, and from an earlier run's weights into it."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from scanfit.errors import ScanfitError
from scanfit.nets.classifier import Classifier
from scanfit.nets.cube import CubeNet
from scanfit.nets.pyramid import Pyramid
from scanfit.nets.spec import NetSpec
from scanfit.nets.unet import UNet


def build(
    spec: NetSpec, weights: str | None = None, module: nn.Module | None = None, width: int = 0
) -> nn.Module:
    """`weights` is a file for a timm trunk, and `module` the user's own network. A classifier runs
    once to find the `width` of its features, unless that is given."""
    if spec.name == "custom" and module is None:
        raise ScanfitError(
            "This run was trained on your own module. Open it in Python with "
            "scanfit.load(RUN, module=YourModule())."
        )
    if spec.role == "classify":
        return Classifier(spec, weights, module, width)
    if spec.name == "custom" and module is not None:
        return copy.deepcopy(module)
    if spec.is_pyramid:
        return Pyramid(spec, weights)
    return CubeNet(spec) if spec.role == "rubik" else UNet(spec)


def ready_for(spec: NetSpec, state: dict[str, Tensor], module: nn.Module | None) -> nn.Module:
    """A network to load `state` into, without the time that drawing first weights would take."""
    if spec.name == "custom":
        return build(spec, module=module)
    with _NoFirstWeights():
        return build(spec, width=state["head.0.weight"].shape[1] if spec.role == "classify" else 0)


class _NoFirstWeights(TorchFunctionMode):
    """Skips whatever would fill a parameter in place."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        subject = args[0] if args else kwargs.get("tensor")
        if isinstance(subject, nn.Parameter) and name.endswith("_") and name[0] != "_":
            return subject
        return func(*args, **kwargs)


def transfer(
    weights: dict[str, Tensor], network: nn.Module, origin: str, head: bool = False
) -> int:
    """Copies the whole trunk, and what fits of a decoder and the `head`. Returns the count.

    A user's segmentation module has no known parts. All that fits is copied, if that is most of it.
    """
    own = network.state_dict()
    has_parts = isinstance(network, Classifier | UNet | Pyramid | CubeNet)
    taken = {
        name: tensor
        for name, tensor in weights.items()
        if (name.startswith(("trunk.", "decoder.", *["head."] * head)) or not has_parts)
        and name in own
        and own[name].shape == tensor.shape
    }
    needed = [name for name in own if name.startswith("trunk.") or not has_parts]
    missing = [name for name in needed if name not in taken]
    if len(missing) > (0 if has_parts else len(needed) / 2):
        found = tuple(weights[missing[0]].shape) if missing[0] in weights else "nothing"
        raise ScanfitError(
            f"--init {origin} doesn't fit this data: {missing[0]} needs the shape "
            f"{tuple(own[missing[0]].shape)}, and the run has {found}. Use a run made on images "
            "with the same channels and size, and for the same task if its encoder was shortened."
        )
    network.load_state_dict(taken, strict=False)
    return len(taken)
