"""Where pretrained weights come from: a fixed revision on Hugging Face, or a local folder."""

import os
from pathlib import Path

from scanfit.clock import Clock
from scanfit.errors import ScanfitError
from scanfit.progress import say

#: All that `auto` can pick. A new revision changes results, so it needs the benchmarks run again.
FOR_AUTO = {
    "convnext_atto.d2_in1k": "435c0a8d02d5b872e90c8cde36887465982cb399",
    "convnext_tiny.fb_in22k": "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
    "densenet121.tv_in1k": "f0d0f2698a02cb133b09d48396db6e1e46fe9f3b",
    "efficientnet_b0.ra_in1k": "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
    "mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
}
REVISIONS = FOR_AUTO | {"vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f"}
_FILE = "model.safetensors"
_WAYS_OUT = (
    "train from scratch with --init none, or give a local file with --model NAME --init FILE."
)


def require_known(name: str) -> None:
    import timm

    if not timm.is_model(name):
        from difflib import get_close_matches

        near = ", ".join(get_close_matches(name, timm.list_models())) or "resnet18"
        raise ScanfitError(f"There is no model `{name}`. Use a name from timm, such as {near}.")


def weights_file(name: str) -> str:
    """The local copy of a model's weights, in a folder that is named after their revision.

    Only a first use goes to the network, and none does if SCANFIT_WEIGHTS is set.
    """
    if not (folder := os.environ.get("SCANFIT_WEIGHTS")):
        return from_hub(name)
    pattern = place_in(Path(), name, _pinned(name) or "*")
    if found := list(Path(folder).glob(pattern.as_posix())):
        return str(max(found, key=os.path.getmtime))
    raise ScanfitError(
        f"SCANFIT_WEIGHTS is {folder}, which lacks the weights of {name}. Run `scanfit download "
        f"{name} --out FOLDER` on a connected machine and add its files, {_WAYS_OUT}"
    )


def origin(name: str) -> str:
    """The repository and the revision that `weights_file` is from."""
    return f"{_repository(name)}@{Path(weights_file(name)).parent.name}"


def place_in(folder: Path, name: str, revision: str) -> Path:
    """In a folder for SCANFIT_WEIGHTS."""
    return folder / _repository(name).rpartition("/")[2] / revision / _FILE


def from_hub(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    wanted = {"repo_id": _repository(name), "filename": _FILE, "revision": _pinned(name)}
    if isinstance(cached := try_to_load_from_cache(**wanted), str):
        return cached
    try:
        with Clock.paused():
            # The same file may be there under another revision, or the hub may be out of reach.
            if (file := hf_hub_download(**wanted, dry_run=True)).will_download:
                say(f"Downloading the weights of {name} ({file.file_size / 1e6:.0f} MB)")
            return hf_hub_download(**wanted)
    except Exception as error:  # the hub and its HTTP client share no base class
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise ScanfitError(
            f"No pretrained weights for {name}: {cause}. Connect to the internet once, bring "
            f"them from a connected machine with `scanfit download`, {_WAYS_OUT}"
        ) from error


def _pinned(name: str) -> str | None:
    return REVISIONS.get(_repository(name).removeprefix("timm/"))


def _repository(name: str) -> str:
    import timm

    require_known(name)
    try:
        settings = timm.get_pretrained_cfg(name)
    except RuntimeError as error:  # for a tag that the model lacks
        raise ScanfitError(f"No pretrained weights for {name}: {error}") from error
    if not (settings and settings.hf_hub_id):
        elsewhere = f" They are at {settings.url}." if settings and settings.url else ""
        raise ScanfitError(
            f"No pretrained weights for {name} are on Hugging Face.{elsewhere} "
            f"Choose another --model, {_WAYS_OUT}"
        )
    return str(settings.hf_hub_id)
