"""A model as one ONNX graph, from pixel values to answers."""

import contextlib
import io
import json
import logging
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from scanfit.errors import ScanfitError
from scanfit.files import atomic
from scanfit.model.model import Model


class Standalone(nn.Module):
    """`Preprocessing`'s intensity step, the members, the calibration and the thresholds."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.task, self.members = model, model.task, nn.ModuleList(model.members)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        model, images = self.model, self.model.preprocessing.scaled(pixels, torch)
        images = (
            images.half().float() if model.preprocessing.intensity == "standard" else images / 255
        )
        cuts = [not _any_size(model) and m.spec.slice_axis is None for m in model.members]
        each = [m.weight * m(images, cut) for m, cut in zip(model.members, cuts, strict=True)]
        return self.task.graph_outputs(model.decision, torch.stack(each).sum(0))


def input_shape(model: Model) -> tuple[int | None, ...]:
    """Channels × sides of the graph's input, with None for each that is free."""
    steps = model.preprocessing
    if not (steps.shape or _any_size(model)):
        return steps.channels, *model.members[0].spec.shape
    converts = steps.dims == 2 and steps.channels in (1, 3)
    return None if converts else steps.channels, *[None] * steps.dims


def _any_size(model: Model) -> bool:
    """Whether the networks get volumes of any size. A user's module may take only its patch."""
    return not model.preprocessing.shape and model.members[0].spec.name != "custom"


def write_onnx(model: Model, path: Path, card: str) -> None:
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise ScanfitError("Export needs scanfit's `onnx` extra. Run: pip install onnx onnxscript")
    import onnx

    steps = model.preprocessing
    shape = steps.shape or model.members[0].spec.shape
    free = range(2, 2 + steps.dims) if _any_size(model) else ()
    if free:  # the exporter takes a side that ends as 1, or needs no padding, for a rule
        multiples = np.max([member.multiple for member in model.members], axis=0).tolist()
        shape = tuple((3 + axis) * multiple + 1 for axis, multiple in enumerate(multiples))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        program: Any = torch.onnx.export(
            Standalone(model).eval(),
            (torch.rand(2, steps.channels, *shape),),
            input_names=["resized"],
            output_names=list(model.task.exported),
            dynamic_shapes=(dict.fromkeys((0, *free), torch.export.Dim.DYNAMIC),),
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
    _add_resizing(graph, model)
    facts = {
        "classes": model.target.classes,
        "thresholds": model.decision.thresholds,
        "preprocessing": asdict(model.preprocessing),
    }
    onnx.helper.set_model_props(proto, {name: json.dumps(value) for name, value in facts.items()})
    proto.doc_string = card
    with atomic(path) as temporary:
        temporary.write_bytes(proto.SerializeToString())


def _add_resizing(graph: Any, model: Model) -> None:
    """Leads from `image` to the exported networks, and lets the task finish the graph."""
    from onnx import TensorProto, helper, numpy_helper

    from scanfit.pipeline.resizing import Graph, to_model_grid

    steps, before = model.preprocessing, Graph("before")
    batch = graph.input[0].type.tensor_type.shape.dim[0].dim_param
    names = ["channels", *(("height", "width") if steps.dims == 2 else "xyz")]
    channels, *sides = (size or name for size, name in zip(input_shape(model), names, strict=True))
    described = helper.make_tensor_value_info
    graph.input[0].CopyFrom(described("image", TensorProto.FLOAT, [batch, channels, *sides]))
    if _any_size(model):  # an input that is also an initializer may be left out
        graph.input.append(described("spacing", TensorProto.DOUBLE, [steps.dims]))
        graph.initializer.append(numpy_helper.from_array(np.array(steps.spacing, float), "spacing"))
    resized = "image" if input_shape(model)[1] else to_model_grid(before, "image", steps, "spacing")
    before.single(resized, "resized")
    nodes = [*before.nodes, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    model.task.finish_graph(graph, [batch, channels, *sides], model.decision)
