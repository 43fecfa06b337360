"""What every learner works with, and what it gives back."""

import copy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import nn

from scanfit.io.scan import sides
from scanfit.model.folder import StoredRun
from scanfit.model.member import Member
from scanfit.nets.build import build, transfer
from scanfit.nets.encoders import ENCODERS
from scanfit.nets.pretrained import weights_file
from scanfit.nets.spec import NetSpec
from scanfit.pipeline.feed import Feed
from scanfit.progress import say
from scanfit.tasks.task import Task


@dataclass
class Setup:
    """`work` is the folder for checkpoints and features.

    Networks start from the run `start`, or else as `init` says. `module` is the user's own.
    """

    task: Task
    feed: Feed
    work: Path
    seed: int
    init: str
    start: StoredRun | None = None
    module: nn.Module | None = None
    _built: dict[NetSpec, nn.Module] = field(default_factory=dict)

    def network(self, spec: NetSpec) -> nn.Module:
        """With the starting weights. It is built once, and shared: copy it to change it."""
        if spec not in self._built:
            self.feed.device.seed(self.seed)
            self._built[spec] = self._build(spec)
        return self._built[spec]

    def fresh_network(self, spec: NetSpec) -> nn.Module:
        return copy.deepcopy(self.network(spec))

    def _build(self, spec: NetSpec) -> nn.Module:
        if spec.name in ENCODERS and self.start is None:
            return build(spec)
        if self.start is None:
            init = "imagenet" if spec.slices else self.init  # beside a 3D network from scratch
            file = weights_file(spec.name) if init == "imagenet" else init
            return build(spec, None if init == "none" else file, self.module)
        network = build(spec, module=self.module)
        earlier, target = self.start.record.target, self.task.target
        same_masks = (
            earlier and target and target.values and earlier.structures == target.structures
        )
        taken = transfer(
            self.start.weights()[self.start.leading], network, self.init, head=bool(same_masks)
        )
        say(f"Took {taken} of {len(network.state_dict())} tensors from {self.init}")
        return network


def title_of(spec: NetSpec) -> str:
    if spec.is_pyramid:
        slices = f" on {'xyz'[spec.slice_axis or 0]} slices" * (spec.dims == 3)
        return f"{spec.title} with a pyramid decoder{slices} at {sides(spec.plane)}"
    u_net = " U-Net" * (spec.role in ("segment", "masked"))
    return f"{spec.title}{u_net} at {sides(spec.shape)}"


@dataclass
class Fitted:
    """A member, with its `outputs` for held-out `rows` where one case has one answer.

    `method` says what was done, for the report, and `seconds` is how long it took.
    """

    member: Member
    title: str
    method: str
    seconds: float
    rows: np.ndarray
    outputs: np.ndarray | None = None
    history: list[dict[str, float]] = field(default_factory=list)

    def outputs_for(self, rows: np.ndarray) -> np.ndarray:
        assert self.outputs is not None
        return self.outputs[np.searchsorted(self.rows, rows)]
