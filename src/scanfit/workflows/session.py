"""The steps that `train`, `pretrain` and `search` share: from DATA to a plan and its cache."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import torch
from pydantic import TypeAdapter

from scanfit import ranks
from scanfit.auto.plan import Plan
from scanfit.auto.planner import Planner
from scanfit.auto.preprocess import reading_limit
from scanfit.auto.request import Request
from scanfit.auto.trainer import Trainer
from scanfit.clock import Clock
from scanfit.data.audit import Audit, audit
from scanfit.data.feed import Feed
from scanfit.data.layouts import Data, find
from scanfit.data.manifest import Manifest
from scanfit.data.preprocessing import prepare
from scanfit.data.store import fingerprint
from scanfit.data.study import Study, make_study
from scanfit.data.survey import survey
from scanfit.device import Device, pick_device
from scanfit.errors import ScanfitError
from scanfit.files import read_json, write_json
from scanfit.nets.pretrained import weights_file
from scanfit.nets.spec import Role
from scanfit.progress import say, warn
from scanfit.recipe.options import Options, flag
from scanfit.workflows.workspace import Workspace

_PRIVATE = {"init": "EARLIER", "recipe": "RECIPE.toml"}
_MAY_CHANGE = ("resume", "time", "device", "report_images")
#: Less than this after reading the data is not enough to train anything and report on it.
_LEAST_SECONDS = 3


@dataclass
class Session:
    """`given` are the options as the user gave them. `read` sets `study` and `audit`."""

    command: str
    given: Mapping[str, Any]
    request: Request
    workspace: Workspace
    clock: Clock
    device: Device
    study: Study = field(init=False)
    audit: Audit = field(init=False)

    @property
    def options(self) -> Options:
        return self.request.options

    def find(self, data: list[Data], labelled: bool = True) -> Manifest:
        with ranks.first_on_each_machine():
            options = self.options
            return find(
                data,
                label=options.label,
                patient_pattern=options.patient_pattern,
                labelled=labelled,
            )

    def read(self, manifest: Manifest, labelled: bool = True) -> None:
        """Decodes, audits and splits. Labels that pretraining can see only stratify its split."""
        options, start = self.options, self.request.start
        with ranks.first_on_each_machine():
            surveyed = survey(manifest, reading_limit(self.request), self.clock).require_sound()
        plain = len({case.labels for case in manifest.cases}) in range(2, 51)
        study = make_study(
            surveyed,
            surveyed.target(options.positive) if labelled or plain else None,
            memory=start.memory() if start else None,
            seed=options.seed,
            test_fraction=options.test_fraction,
            label_fraction=options.label_fraction,
            keep_all=not labelled,
        )
        self.study = study if labelled else study.unlabelled()
        self.audit = audit(self.study.require_learnable())
        say(self.audit.summary())
        for finding in self.audit.findings:
            warn(str(finding))
        self.clock.require(_LEAST_SECONDS, "to read the data and train on it")

    def plan(self, role: Role, *, fits: float = 1, alone: bool = False) -> Trainer:
        """A resumed run keeps the plan that it started with."""
        file = self.workspace.work / "plan.json"
        if ranks.rank() == 0:
            self.workspace.require_same(self._settings())
        if stored := ranks.gathered(
            read_json(file) if ranks.rank() == 0 and file.exists() else None
        )[0]:
            plan = TypeAdapter(Plan).validate_python(stored)
            say("Resuming")
        else:
            plan = Planner(
                self.study, self.request, self.device, self.clock, role, fits, alone
            ).plan()
        if plan.budget and self.clock.limit < float("inf"):
            plan = replace(plan, budget=self.clock.budget)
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
        return Trainer(plan, self.request, Feed(store, self.device), self.workspace.work, fits)

    def reserve(self) -> float:
        """Seconds to keep back for the statistics, the report and the files."""
        cases = len(self.study.splits.rows("val", "test"))
        return 2.5 + min(cases, 5000) * max(self.study.truth.shape[1], 2) / 5000 + cases / 5000

    def provenance(self, plan: Plan) -> dict[str, Any]:
        packages = ("scanfit", "torch", "timm", "numpy")
        return {
            "command": self.command_line(),
            "recipe": asdict(plan.recipe),
            "plan": plan.lines(),
            "budget_seconds": plan.budget,
            "seconds": round(self.clock.elapsed, 1),
            "label": self.options.label,
            "seed": self.options.seed,
            "device": str(self.device),
            "versions": {"python": python_version()} | {name: version(name) for name in packages},
            "data_fingerprint": fingerprint(
                self.study.survey.fact("digest"), self.study.truth.tobytes()
            ),
        }

    def command_line(self) -> str:
        """With placeholders for the paths, so that it can be shared."""
        words = ["scanfit", self.command, "DATA", "--out", "RUN"]
        for name, value in self._options().items():
            if isinstance(value, bool):
                if value != getattr(Options(), name) and name != "resume":
                    words.append(flag(name if value else f"no_{name}"))
            else:
                is_path = name in _PRIVATE and os.path.exists(value)  # noqa: PTH110
                words += [flag(name), _PRIVATE[name] if is_path else value]
        return shlex.join(words)

    def _options(self) -> dict[str, Any]:
        def text(value: Any) -> Any:
            if isinstance(value, torch.nn.Module):
                return type(value).__name__
            if isinstance(value, list | tuple):
                return ",".join(map(str, value))
            return value if isinstance(value, bool) else str(value)

        return {name: text(value) for name, value in self.given.items() if value is not None}

    def _settings(self) -> dict[str, Any]:
        study, start = self.study, self.request.start
        masks = study.survey.store.keys if study.survey.manifest.has_masks else ()
        data = fingerprint(
            study.survey.fact("digest"), study.truth.tobytes(), study.splits.names.tolist(), masks
        )
        values = vars(self.options) | self.request.changes | {"module": None, "changes": None}
        values |= {
            "start": start and start.record.checksums,
            "timed": self.options.time < float("inf"),
        }
        values |= {
            name: self._options().get(name)
            for name in ("lr", "batch_size", "epochs")
            if self.command == "search"
        }
        return {"data": data} | {
            name: repr(value) for name, value in values.items() if name not in _MAY_CHANGE
        }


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
    clock, device = (
        Clock(options.time, options.time),
        pick_device(options.device, options.precision),
    )
    request, workspace = Request.of(options), Workspace(Path(out))
    together = nullcontext() if shared else ranks.joined(device.torch)
    with together, out_of_memory_explained():  # noqa: SIM117
        with nullcontext() if ranks.rank() else workspace.claimed(options.resume, shared):
            yield Session(command, given, request, workspace, clock, device)


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate" not in str(
            error
        ):
            raise
        raise ScanfitError(
            "Memory ran out, and the run is unfinished. Lower --batch-size or --size."
        ) from error
