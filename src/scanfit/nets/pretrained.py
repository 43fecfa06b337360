"""timm's networks and their pretrained weights."""

import logging
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from scanfit.errors import ScanfitError
from scanfit.nets.hub import require_known
from scanfit.nets.hub import weights_file as weights_file
from scanfit.nets.spec import NetSpec
from scanfit.nets.weights import read_weights, without_prefix
from scanfit.progress import say

#: A weights file must fill this share of a trunk. A file for a similar network fills about half.
_LEAST_SHARE = 0.9


def create_trunk(spec: NetSpec, weights: str | None) -> Any:
    """The network without its last layer, with random weights unless `weights` names a file."""
    if not weights:
        return _trunk(spec, {}, "")
    return _filled(spec, _tensors(weights), weights)[0]


def require_fitting(name: str, depth: int | None, file: str) -> None:
    """Tries a user's weights file before any data is read, and says how much of it is taken."""
    import timm

    require_known(name)
    tensors, settings = _tensors(file), timm.get_pretrained_cfg(name)
    first = [t for key, t in tensors.items() if key.endswith(f"{_first_layer(name)}.weight")]
    channels = first[0].shape[1] if first and first[0].ndim == 4 else 3
    shape = tuple(settings.input_size[1:]) if settings else (224, 224)
    spec = NetSpec(name, "classify", channels, 2, shape, depth=depth)
    _, taken, needed = _filled(spec, tensors, file)
    held = f", which has {len(tensors)}" if tensors else ""
    say(f"Took {taken} of {needed} tensors for {spec.title} from {file}{held}")


def _tensors(file: str) -> dict[str, Tensor]:
    """Empty for an .npz file from JAX, which a model reads with its own loader (`custom_load`)."""
    return {} if file.lower().endswith(".npz") else read_weights(file)


def _filled(spec: NetSpec, tensors: dict[str, Tensor], file: str) -> tuple[Any, int, int]:
    """The trunk, the number of its tensors that came from the file, and the number that it has.

    timm converts other libraries' names and shapes, but doesn't tell what it has loaded.
    """

    def attempt(tensors: dict[str, Tensor]) -> tuple[Any, list[str], list[str]]:
        with _Copies() as copies:
            trunk = _trunk(spec, tensors, file)
        state = trunk.state_dict(keep_vars=True)
        own = [name for name in state if not name.endswith("num_batches_tracked")]
        return trunk, own, [name for name in own if id(state[name]) not in copies.targets]

    trunk, own, missing = attempt(tensors)
    if tensors and len(missing) > (1 - _LEAST_SHARE) * len(own):
        trunk, own, missing = attempt(without_prefix(tensors, own))
    if len(missing) <= (1 - _LEAST_SHARE) * len(own):
        return trunk, len(own) - len(missing), len(own)
    raise ScanfitError(
        f"{file} doesn't fit {spec.title}: it has only {len(own) - len(missing)} of the "
        f"{len(own)} tensors, and lacks for example {missing[0]}. Name the network that it was "
        "saved from with --model, or train from scratch with --init none."
    )


class _Copies(TorchFunctionMode):
    """Notes the tensors into which values are copied, as `load_state_dict` does."""

    def __init__(self) -> None:
        super().__init__()
        self.targets: dict[int, Tensor] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.copy_:
            self.targets[id(args[0])] = args[0]
        return func(*args, **(kwargs or {}))


def _first_layer(name: str) -> str:
    import timm

    return str(getattr(timm.get_pretrained_cfg(name), "first_conv", ""))


def _trunk(spec: NetSpec, tensors: dict[str, Tensor], file: str) -> Any:
    import timm

    require_known(spec.name)
    options: dict[str, Any] = {"num_classes": 0}
    if spec.channels not in (1, 3):
        options["in_chans"] = spec.channels
    if tensors:
        first = f"{_first_layer(spec.name)}.weight"
        if first in tensors and tensors[first].shape[1:2] == (1,):  # saved from a grey network
            count = options.get("in_chans", 3)
            tensors = tensors | {first: tensors[first].repeat_interleave(count, dim=1) / count}
        # With another number of classes than ours, timm passes over the file's head.
        overlay = {"state_dict": tensors, "num_classes": 1}
        options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
    elif file:
        own_loader = {"file": file, "custom_load": True}
        options |= {"pretrained": True, "pretrained_cfg_overlay": own_loader}
    try:
        if getattr(timm.get_pretrained_cfg(spec.name), "fixed_input_size", False):
            options["img_size"] = spec.shape[0]
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)  # it lists every name
        trunk: Any = timm.create_model(spec.name, **options)
        trunk.pretrained_cfg.pop("state_dict", None)
        if spec.depth:
            trunk.prune_intermediate_layers([spec.depth - 1])
            trunk.reset_classifier(0, "avg")
        return trunk
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        source = f" from {file}" if file else ""
        raise ScanfitError(f"Could not build {spec.title}{source}: {cause}") from error
