"""`scanfit export`."""

import os
from dataclasses import replace
from pathlib import Path

from torch import nn

from scanfit.device import pick_device
from scanfit.errors import ScanfitError
from scanfit.files import Outputs, read_json, write_text
from scanfit.model.export import input_shape, write_onnx
from scanfit.model.folder import StoredRun
from scanfit.model.model import Model
from scanfit.progress import say
from scanfit.report.templating import model_card


def export(
    run: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    single: bool = False,
    module: nn.Module | None = None,
) -> Path:
    """Writes the ONNX file `out` and its model card, `NAME.card.md`. Neither names any data.

    With `single`, it holds only the model's best member, with its own calibration and thresholds.
    """
    stored, path = StoredRun(Path(run)), Path(out)
    if path.suffix.lower() != ".onnx":
        raise ScanfitError(f"--out {path} must end in .onnx.")
    card_path = path.with_suffix(".card.md")
    with Outputs(path.parent, "scanfit export") as outputs:
        outputs.require_free([path, card_path])
        model = stored.model(pick_device("cpu", "fp32"), module)
        with stored.reading("metrics.json") as file:
            record, metrics = stored.json, read_json(file)
            if single:
                model, metrics = _best_member(model), metrics["single"]
                record = record | {"plan": [record["plan"][0], metrics["method"]]}
            card = model_card(model.task.report, record, metrics, input_shape(model))
        write_onnx(model, path, card)
        write_text(card_path, card)
    say(f"Wrote {path} and {card_path}")
    return path


def _best_member(model: Model) -> Model:
    if model.single is None:
        raise ScanfitError(
            "--single needs a run that chose the best of several members on held-out cases. This "
            "one has one member, predicts masks, or is from an earlier release. Leave it out."
        )
    member = model.members[model.single.member]
    member.weight = 1.0
    return replace(model, members=[member], decision=model.single.decision)
