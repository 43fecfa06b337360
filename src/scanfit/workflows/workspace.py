"""The output folder while a run is being made: one writer, no overwriting, and `--resume`."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from scanfit.errors import ScanfitError
from scanfit.files import PARTIAL, read_json, write_json

_RESULTS = ("model.safetensors", "metrics.json", "predictions.csv", "splits.csv", "report.html")


@dataclass(frozen=True)
class Workspace:
    """Checkpoints live in `work` until the run is finished, which run.json shows."""

    folder: Path

    @property
    def work(self) -> Path:
        return self.folder / ".unfinished"

    @property
    def finished(self) -> bool:
        return (self.folder / "run.json").exists()

    @property
    def has_progress(self) -> bool:
        return any(self.work.glob("checkpoint-*"))

    def require_free(self) -> None:
        taken = not self.work.exists() and any((self.folder / name).exists() for name in _RESULTS)
        if self.finished or taken or self.folder.is_file():
            held = "holds a finished run" if self.finished else "holds other results"
            raise ScanfitError(f"{self.folder} {held}, which stays as it is. Choose another --out.")

    def require_unused(self) -> None:
        self.require_free()
        if self.work.exists():
            raise ScanfitError(f"{self.folder} holds an unfinished run. Choose another --out.")

    def lock(self, name: str) -> FileLock:
        self.work.mkdir(parents=True, exist_ok=True)
        return FileLock(self.work / f"{name}.lock")

    @contextmanager
    def claimed(self, resume: bool, shared: bool) -> Iterator[None]:
        """Holds the folder, alone or with other searches. An early error leaves no trace."""
        self.require_free()
        existed = self.folder.exists()
        own = self.lock(f"{'search' if shared else 'writer'}-{secrets.token_hex(4)}")
        with self.lock("entry"):
            if self._held("writer" if shared else "*"):
                raise ScanfitError(
                    f"Another process is writing to {self.folder}. Wait, or choose another --out."
                )
            own.acquire()
        try:
            self.require_free()
            if not (resume or shared):
                if self.has_progress:
                    raise ScanfitError(
                        f"{self.folder} holds an interrupted run. Add --resume to go on with it, "
                        "or choose another --out."
                    )
                self._forget()
            yield
        finally:
            own.release()
            written = any((self.folder / name).exists() for name in _RESULTS)
            useful = self.has_progress or written or any(self.work.glob("features-*"))
            if not self._held("*") and (self.finished or not useful):
                self._tidy()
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

    def _tidy(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)
        for leftover in self.folder.glob(f"{PARTIAL}*"):
            leftover.unlink(missing_ok=True)

    def _forget(self) -> None:
        for path in self.work.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.suffix != ".lock":
                path.unlink()
