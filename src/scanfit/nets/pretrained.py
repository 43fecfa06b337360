"""timm's networks and their pretrained weights."""

from typing import Any

from scanfit.clock import Clock
from scanfit.errors import ScanfitError
from scanfit.nets.spec import NetSpec
from scanfit.progress import say

_WAYS_OUT = (
    "Connect to the internet once, train from scratch with --init none, or give a local file "
    "with --model NAME --init FILE.safetensors."
)


def require_known(name: str) -> None:
    import timm

    if not timm.is_model(name):
        from difflib import get_close_matches

        near = ", ".join(get_close_matches(name, timm.list_models())) or "resnet18"
        raise ScanfitError(f"There is no model `{name}`. Use a name from timm, such as {near}.")


def weights_file(name: str) -> str:
    """The local copy of a model's weights. Only a first use goes to the network."""
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    require_known(name)
    try:
        repository = timm.get_pretrained_cfg(name).hf_hub_id
        cached = try_to_load_from_cache(repository, "model.safetensors")
        if isinstance(cached, str):
            return cached
        say(f"Downloading the weights of {name}")
        with Clock.paused():
            return hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # timm, the hub and its HTTP client share no base class
        cause = str(error).strip().partition("\n")[0]
        raise ScanfitError(f"No pretrained weights for {name}: {cause} {_WAYS_OUT}") from error


def create_trunk(spec: NetSpec, weights: str | None) -> Any:
    """The network without its last layer, with random weights unless `weights` names a file."""
    import timm

    require_known(spec.name)
    options: dict[str, Any] = {"num_classes": 0}
    if spec.channels not in (1, 3):
        options["in_chans"] = spec.channels
    if weights:
        options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": weights}}
    try:
        if getattr(timm.get_pretrained_cfg(spec.name), "fixed_input_size", False):
            options["img_size"] = spec.shape[0]
        trunk: Any = timm.create_model(spec.name, **options)
        if spec.depth:
            trunk.prune_intermediate_layers([spec.depth - 1])
            trunk.reset_classifier(0, "avg")
        return trunk
    except Exception as error:
        cause = str(error).strip()[:300]
        source = f" from {weights}" if weights else ""
        raise ScanfitError(f"Could not build {spec.title}{source}: {cause}") from error
