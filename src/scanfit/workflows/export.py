"""`scanfit export`."""

import os
from pathlib import Path

from torch import nn

from scanfit.device import pick_device
from scanfit.errors import ScanfitError
from scanfit.files import Outputs, read_json, write_text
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
    card_path = path.with_suffix(".card.md")
    with Outputs(path.parent, "scanfit export") as outputs:
        outputs.require_free([path, card_path])
        model = stored.model(pick_device("cpu", "fp32"), module)
        with stored.reading("metrics.json") as file:
            card = model_card(model.task.report, stored.json, read_json(file), input_shape(model))
        write_onnx(model, path, card)
        write_text(card_path, card)
    say(f"Wrote {path} and {card_path}")
    return path
