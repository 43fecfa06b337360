"""Weights files as people save them: safetensors, or PyTorch's own with any wrapping."""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from scanfit.errors import ScanfitError

#: Plain values that checkpoints often hold beside the weights, such as options and a best score.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    np.float64().__reduce__()[0],
    (np.float64().__reduce__()[0], "numpy.core.multiarray.scalar"),
    *(type(np.dtype(name)) for name in ("float32", "float64", "int64")),
]
_WRAPPERS = {"module", "model", "_orig_mod", "backbone", "net", "encoder"}


def read_weights(file: str) -> dict[str, Tensor]:
    """The largest set of named tensors in the file. No code in it is run."""
    try:
        with Path(file).open("rb") as stream:
            is_safetensors = stream.read(9)[8:] == b"{"
        if is_safetensors:
            return _largest(load_file(file))
        with torch.serialization.safe_globals(_HARMLESS):
            return _largest(torch.load(file, map_location="cpu", weights_only=True))
    except Exception as error:  # the readers share no base class for a damaged file
        raise ScanfitError(
            f"{file} is damaged, has no tensors, or holds Python objects, which could run code. "
            "Save the weights alone: torch.save(model.state_dict(), FILE)."
        ) from error


def without_prefix(tensors: dict[str, Tensor], wanted: Iterable[str]) -> dict[str, Tensor]:
    """The tensors under the prefix that leaves most of the `wanted` names.

    Where the names are another library's, which timm converts later, the usual wrappers go.
    """
    wanted, votes = set(wanted), Counter[str]()
    for name in tensors:
        starts = [0, *(at + 1 for at, letter in enumerate(name) if letter == ".")]
        votes.update(name[:start] for start in starts if name[start:] in wanted)
    if votes:
        prefix = votes.most_common(1)[0][0]
    else:
        words = takewhile(_WRAPPERS.__contains__, next(iter(tensors)).split(".")[:-1])
        prefix = "".join(f"{word}." for word in words)
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _largest(saved: Any) -> dict[str, Tensor]:
    """Of equally large sets, a moving average is preferred, as timm prefers it."""
    sets = list(_tensor_sets(saved, ""))
    return max(sets, key=lambda found: (len(found[1]), "ema" in found[0]))[1]


def _tensor_sets(saved: Any, key: str) -> Iterator[tuple[str, dict[str, Tensor]]]:
    if isinstance(saved, Mapping):
        if own := {str(name): t for name, t in saved.items() if isinstance(t, Tensor)}:
            yield key, own
        for name, value in saved.items():
            yield from _tensor_sets(value, str(name))
