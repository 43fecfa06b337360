"""A model as one ONNX graph, from pixel values to probabilities and decisions."""

import contextlib
import io
import json
import logging
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from scanfit.errors import ScanfitError
from scanfit.files import atomic
from scanfit.model.model import Model


class Standalone(nn.Module):
    """`Preprocessing`'s intensity step, the members, the calibration and the thresholds."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.members = model, nn.ModuleList(model.members)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        model, images = self.model, self._unit(pixels)
        if model.target.kind == "mask":
            chances = torch.stack([m.weight * m(images) for m in model.members]).sum(0)
            return chances, torch.tensor(model.target.values)[chances.argmax(dim=1)]
        logits = torch.stack([member.weight * member(images) for member in model.members]).sum(0)
        logits = logits * torch.tensor(model.decision.scale) + torch.tensor(model.decision.bias)
        chances = logits.sigmoid() if model.target.kind == "multilabel" else logits.softmax(dim=1)
        return chances, model.decide(chances)

    def _unit(self, pixels: Tensor) -> Tensor:
        steps, axes = self.model.preprocessing, tuple(range(1, pixels.ndim))
        if steps.intensity == "fixed":
            return pixels.clamp(0, 255).round() / 255
        if steps.intensity == "stretch":
            low, high = pixels.amin(axes, keepdim=True), pixels.amax(axes, keepdim=True)
            return ((pixels - low) / (high - low).clamp(min=1e-12) * 255).round() / 255
        channels = []
        for values, window in zip(pixels.split(1, dim=1), steps.windows, strict=True):
            if window:
                channels.append(((values - window[0]) / (window[1] - window[0])).clamp(0, 1))
                continue
            inside = (values > values.amin(axes, keepdim=True)).double()
            share = inside / inside.sum(axes, keepdim=True).clamp(min=1)
            centred = values - (share * values).sum(axes, keepdim=True)
            spread = (share * centred * centred).sum(axes, keepdim=True).sqrt()
            channels.append(0.5 + (centred.float() / (4 * spread.float() + 1e-12)).clamp(-4, 4))
        return torch.cat(channels, dim=1).half().float()


def input_shape(model: Model) -> tuple[int, ...]:
    """Channels × sides: the whole image for classes, one patch for masks."""
    steps = model.preprocessing
    return steps.channels, *(steps.shape or model.members[0].spec.shape)


def write_onnx(model: Model, path: Path, card: str) -> None:
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise ScanfitError("Export needs scanfit's `onnx` extra. Run: pip install onnx onnxscript")
    import onnx

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program: Any = torch.onnx.export(
            Standalone(model).eval(),
            (torch.rand(2, *input_shape(model)),),
            input_names=["image"],
            output_names=["probabilities", "decisions"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            dynamo=True,
            verbose=False,
        )
    proto = program.model_proto
    graph = proto.graph
    for part in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")  # the exporter's stack traces name this machine's files
    facts = {
        "classes": model.target.classes,
        "thresholds": model.decision.thresholds,
        "preprocessing": asdict(model.preprocessing),
    }
    onnx.helper.set_model_props(proto, {name: json.dumps(value) for name, value in facts.items()})
    proto.doc_string = card
    with atomic(path) as temporary:
        temporary.write_bytes(proto.SerializeToString())
