"""`scanfit export`."""

import os
from pathlib import Path

from torch import nn

from scanfit.device import pick_device
from scanfit.errors import ScanfitError
from scanfit.files import read_json, write_text
from scanfit.model.export import input_shape, write_onnx
from scanfit.model.folder import StoredRun
from scanfit.progress import say
from scanfit.report.templating import model_card


def export(
    run: str | os.PathLike[str], *, out: str | os.PathLike[str], module: nn.Module | None = None
) -> Path:
    """Writes the ONNX file `out` and its model card, `NAME.card.md`. Neither names any data."""
    stored, path = StoredRun(Path(run)), Path(out)
    if path.suffix.lower() != ".onnx":
        raise ScanfitError(f"--out {path} must end in .onnx.")
    model = stored.model(pick_device("cpu", "fp32"), module)
    with stored.reading("metrics.json") as file:
        card = model_card(stored.json, read_json(file), input_shape(model))
    write_onnx(model, path, card)
    write_text(path.with_suffix(".card.md"), card)
    say(f"Wrote {path} and {path.with_suffix('.card.md')}")
    return path
