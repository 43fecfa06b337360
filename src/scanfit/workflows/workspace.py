"""The output folder while a run is being made: one writer, no overwriting, and `--resume`."""

import glob
import itertools
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from scanfit.errors import ScanfitError
from scanfit.files import (
    PARTIAL,
    RECORD,
    WORK,
    Outputs,
    discard,
    read_json,
    remove_temporaries,
    write_json,
)

_EVALUATION = ("metrics.json", "predictions.csv", "per_study.csv", "report.html", "review.csv")
_RUN = (
    *_EVALUATION,
    *("run.json", "model.safetensors", "seen.safetensors"),
    *("splits.csv", "validation.csv", "history.csv"),
)
_SEARCH = (*_RUN, "search.csv")
#: All that scanfit keeps in the folder of an unfinished run.
_SCRATCH = re.compile(
    rf"(settings|plan)\.json|(checkpoint|features)-.+|.+\.lock|{PARTIAL}.+|{RECORD}"
)


@dataclass(frozen=True)
class Workspace:
    """Checkpoints live in `work` until the run is finished, which run.json shows."""

    folder: Path

    @property
    def work(self) -> Path:
        return self.folder / WORK

    @property
    def finished(self) -> bool:
        return (self.folder / "run.json").exists()

    @cached_property
    def outputs(self) -> Outputs:
        return Outputs(self.folder, record=self.work / RECORD)

    @property
    def published(self) -> bool:
        """Whether this process, or one that shares the folder with it, has finished the run."""
        return self.outputs.wrote(self.folder / "run.json")

    @property
    def has_progress(self) -> bool:
        return any(self.work.glob("checkpoint-*"))

    def require_free(self, names: tuple[str, ...]) -> None:
        if self.finished:
            raise ScanfitError(
                f"{self.folder} holds a finished run, which stays as it is. Choose another --out."
            )
        strays = [path for path in self.work.glob("*") if not _SCRATCH.fullmatch(path.name)]
        self.outputs.require_free([*self._results(names), *strays])

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """An interrupted evaluation may be repeated. A finished one keeps no list of its files, so
        they stay as they are."""
        self.require_free(_EVALUATION)
        if any(path.suffix != ".lock" and path.name != RECORD for path in self.work.glob("*")):
            raise ScanfitError(f"{self.folder} holds an unfinished run. Choose another --out.")
        with self.claimed(resume=False, shared=False, names=_EVALUATION):
            for path in filter(self.outputs.wrote, self._results(_EVALUATION)):
                path.unlink()
            yield
        self._forget(everything=True)
        remove_temporaries(self._results(_EVALUATION))

    def lock(self, name: str) -> FileLock:
        self.work.mkdir(parents=True, exist_ok=True)
        return FileLock(self.work / f"{name}.lock")

    @contextmanager
    def claimed(self, resume: bool, shared: bool, names: tuple[str, ...] = _RUN) -> Iterator[None]:
        """Holds the folder, alone or with other searches. An early error leaves no trace."""
        self.require_free(names := _SEARCH if shared else names)
        existed = self.folder.exists()
        own = self.lock(f"{'search' if shared else 'writer'}-{secrets.token_hex(4)}")
        with self.lock("entry"):
            if self._held("writer" if shared else "*"):
                raise ScanfitError(
                    f"Another process is writing to {self.folder}. Wait, or choose another --out."
                )
            own.acquire()
        try:
            self.require_free(names)
            if not (resume or shared):
                if self.has_progress:
                    raise ScanfitError(
                        f"{self.folder} holds an interrupted run. Add --resume to go on with it, "
                        "or choose another --out."
                    )
                self._forget()
            with self.outputs:
                yield
        finally:
            own.release()
            written = any(map(self.outputs.wrote, self._results(names)))
            useful = self.has_progress or written or any(self.work.glob("features-*"))
            if not self._held("*") and (self.published or not useful):
                self._forget(everything=True)
                remove_temporaries(self._results(names))
            if not existed:
                with suppress(OSError):
                    self.folder.rmdir()

    def require_same(self, settings: dict[str, Any]) -> None:
        """Work done with other data or options is never continued."""
        file = self.work / "settings.json"
        before = read_json(file) if file.exists() else settings
        if changed := sorted(
            name for name in before | settings if before.get(name) != settings.get(name)
        ):
            if self.has_progress:
                raise ScanfitError(
                    f"{self.folder} was started with another {', '.join(changed)}. Give the same "
                    "data and options as then, or choose another --out."
                )
            self._forget()
        write_json(file, settings)

    def _held(self, kind: str) -> bool:
        """Whether a living process holds a lock of that kind."""
        try:
            for file in self.work.glob(f"{kind}-????????.lock"):
                with FileLock(file, blocking=False):
                    pass
        except Timeout:
            return True
        return False

    def _results(self, names: tuple[str, ...]) -> list[Path]:
        """With the report's parts, and the files for MedMNIST's evaluator."""
        scored = f"*_test_[[]AUC]*@{glob.escape(self.folder.resolve().name)}.csv"
        found = (self.folder.glob(p) for p in (scored, "tables/[!.]*.csv", "figures/[!.]*.svg"))
        blocking = [path for n in ("tables", "figures") if (path := self.folder / n).is_file()]
        return [*(self.folder / name for name in names), *itertools.chain(*found), *blocking]

    def _forget(self, everything: bool = False) -> None:
        """Removes the work so far. Only `everything` includes the locks and the list of results."""
        with suppress(FileNotFoundError):
            for path in list(self.work.iterdir()):
                needed = path.suffix == ".lock" or path.name == RECORD
                if not _SCRATCH.fullmatch(path.name) or (needed and not everything):
                    continue
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                elif everything:  # another search may still have a lock or a checkpoint open
                    discard(path)
                else:
                    path.unlink(missing_ok=True)
        if everything:
            with suppress(OSError):
                self.work.rmdir()
