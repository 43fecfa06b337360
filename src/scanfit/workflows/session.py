"""The steps that `train`, `pretrain` and `search` share: from DATA to a plan and its cache."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from scanfit import ranks
from scanfit.auto.plan import Plan
from scanfit.auto.planner import Planner
from scanfit.auto.preprocess import prepared_spacing, reading_limit
from scanfit.auto.request import Request
from scanfit.auto.trainer import Trainer
from scanfit.clock import Clock
from scanfit.dataset.audit import Audit
from scanfit.dataset.study import Study
from scanfit.dataset.survey import survey
from scanfit.device import Device, out_of_memory_explained, pick_device
from scanfit.files import read_json, write_json
from scanfit.io.layouts import Data, find
from scanfit.io.manifest import Manifest
from scanfit.nets.pretrained import weights_file
from scanfit.pipeline.feed import Feed
from scanfit.pipeline.preprocessing import prepare
from scanfit.progress import say, warn
from scanfit.recipe.options import Options
from scanfit.tasks import study_of
from scanfit.tasks.task import Task
from scanfit.workflows.provenance import settings_of
from scanfit.workflows.workspace import Workspace

#: Less than this after reading the data is not enough to train anything and report on it.
_LEAST_SECONDS = 3


@dataclass
class Session:
    """`given` are the options as the user gave them. `read` sets `task`, `study` and `audit`."""

    command: str
    given: Mapping[str, Any]
    request: Request
    workspace: Workspace
    clock: Clock
    device: Device
    task: Task = field(init=False)
    study: Study = field(init=False)
    audit: Audit = field(init=False)

    @property
    def options(self) -> Options:
        return self.request.options

    def find(self, data: list[Data], labelled: bool = True) -> Manifest:
        with ranks.first_on_each_machine():
            manifest = find(data, **self.options.layout, labelled=labelled)
        return manifest.require_labels() if labelled else manifest

    def read(self, manifest: Manifest, labelled: bool = True) -> None:
        """Decodes, audits and splits. Labels that pretraining can see only stratify its split."""
        options, start = self.options, self.request.start
        with ranks.first_on_each_machine():
            surveyed = survey(manifest, reading_limit(self.request), self.clock).require_sound()
        memory = start.memory() if start else None
        self.task, self.study = study_of(surveyed, options, memory, labelled)
        self.audit = self.task.audit(self.study.require_learnable())
        say(self.audit.summary())
        for finding in self.audit.findings:
            warn(str(finding))
        self.clock.require(_LEAST_SECONDS, "to read the data and train on it")

    def plan(self, *, fits: float = 1, alone: bool = False) -> Trainer:
        """A resumed run keeps the plan that it started with."""
        file, stored = self.workspace.work / "plan.json", None
        if ranks.rank() == 0:
            self.workspace.require_same(settings_of(self))
            stored = read_json(file) if file.exists() else None
        if stored := ranks.gathered(stored)[0]:
            plan = TypeAdapter(Plan).validate_python(stored)
            say("Resuming")
        else:
            planner = Planner(
                self.study, self.request, self.device, self.clock, self.task, fits, alone
            )
            plan = planner.plan()
        if plan.budget and self.clock.limit < math.inf:
            plan = replace(plan, budget=self.clock.limit)
        self.clock.budget = plan.budget or self.clock.budget
        say(f"{plan}\n  on {self.device}" + f", in {ranks.count()} processes" * (ranks.count() > 1))
        with ranks.first_on_each_machine():
            for spec in (*plan.probes, plan.network) if plan.recipe.init == "imagenet" else ():
                if spec and not self.request.start:
                    weights_file(spec.name)
            store = prepare(self.study.survey, plan.preprocessing, self.study.target, self.clock)
        self.clock.started += self.clock.elapsed - ranks.agreed(self.clock.elapsed)
        if ranks.rank() == 0:
            write_json(file, asdict(plan))
        feed = Feed(store, self.device, prepared_spacing(self.study, plan.preprocessing))
        return Trainer(self.task, plan, self.request, feed, self.workspace.work, fits)

    def reserve(self) -> float:
        """Seconds to keep back for the statistics, the report and the files."""
        cases = len(self.study.splits.rows("val", "test"))
        return 3.2 + min(cases, 5000) * max(self.study.truth.shape[1], 2) / 5000 + cases / 5000


@contextmanager
def open_session(
    command: str,
    out: str | os.PathLike[str],
    given: Mapping[str, Any],
    options: Options,
    *,
    shared: bool = False,
) -> Iterator[Session]:
    """With `shared`, other processes may work in the same folder, each on its own."""
    clock, workspace = Clock(options.time, options.time), Workspace(Path(out))
    request, device = Request.of(options), pick_device(options.device, options.precision)
    with (
        nullcontext() if shared else ranks.joined(device.torch),
        nullcontext() if ranks.rank() else workspace.claimed(options.resume, shared),
        out_of_memory_explained("Lower --batch-size or --size."),
    ):
        yield Session(command, given, request, workspace, clock, device)
