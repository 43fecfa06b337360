"""From a specification to a network, and from an earlier run's weights into it."""

import copy

from torch import Tensor, nn

from scanfit.errors import ScanfitError
from scanfit.nets.classifier import Classifier
from scanfit.nets.cube import CubeNet
from scanfit.nets.spec import NetSpec
from scanfit.nets.unet import UNet


def build(spec: NetSpec, weights: str | None = None, module: nn.Module | None = None) -> nn.Module:
    """`weights` is a file for a timm trunk, and `module` the user's own network."""
    if spec.name == "custom" and module is None:
        raise ScanfitError(
            "This run was trained on your own module. Open it in Python with "
            "scanfit.load(RUN, module=YourModule())."
        )
    if spec.role == "classify":
        return Classifier(spec, weights, module)
    if spec.name == "custom" and module is not None:
        return copy.deepcopy(module)
    return CubeNet(spec) if spec.role == "rubik" else UNet(spec)


def transfer(weights: dict[str, Tensor], network: nn.Module, origin: str) -> int:
    """Copies the whole trunk, and what fits of a decoder; heads start anew. Returns the count."""
    own = network.state_dict()
    taken = {
        name: tensor
        for name, tensor in weights.items()
        if name.startswith(("trunk.", "decoder."))
        and name in own
        and own[name].shape == tensor.shape
    }
    if missing := [name for name in own if name.startswith("trunk.") and name not in taken]:
        found = tuple(weights[missing[0]].shape) if missing[0] in weights else "nothing"
        raise ScanfitError(
            f"--init {origin} doesn't fit this data: {missing[0]} needs the shape "
            f"{tuple(own[missing[0]].shape)}, and the run has {found}. Use a run made on images "
            "with the same channels and size."
        )
    network.load_state_dict(taken, strict=False)
    return len(taken)
