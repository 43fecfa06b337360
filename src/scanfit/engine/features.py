"""A frozen trunk's features: computed once per image, and kept for folds and for `--resume`."""

import time
from pathlib import Path

import numpy as np

from scanfit import ranks
from scanfit.clock import Clock
from scanfit.device import Device
from scanfit.model.member import batch_size, infer
from scanfit.nets.classifier import Classifier
from scanfit.progress import bar
from scanfit.store import Store, intact, with_checksum

_SECONDS_BETWEEN_SAVES, _BATCHES_TO_JUDGE_BY = 2, 5


class Features:
    def __init__(self, network: Classifier, store: Store, device: Device, folder: Path) -> None:
        self.network, self.store, self.device = device.place(network).eval(), store, device
        self.folder, self.seconds_each = folder, 0.0
        self.known: dict[int, np.ndarray] = {}
        for file in sorted(intact(folder.glob("[0-9]*.npz"))):
            with np.load(file, allow_pickle=False) as saved:
                self.known.update(zip(saved["rows"].tolist(), saved["features"], strict=True))
        ranks.require_equal(len(self.known))

    def of(self, rows: np.ndarray, clock: Clock, more: int = 0) -> np.ndarray:
        """Refuses once it is clear that the time won't do for these and `more` images."""
        missing = [row for row in rows.tolist() if row not in self.known]
        size, name = batch_size(self.network.spec, self.device), self.network.spec.name
        step, times = size * ranks.count(), []
        unsaved: list[int] = []
        with bar(f"features of {name}") as show:
            saved = time.monotonic()
            for start in range(0, len(missing), step):
                part, before = missing[start : start + step], time.monotonic()
                images = [self.store.arrays[row][0] for row in part]
                found = infer(self.network.features, images, size, self.device)
                self.known.update(zip(part, found, strict=True))
                unsaved += part
                if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES and ranks.rank() == 0:
                    self._save(unsaved)
                    unsaved, saved = [], time.monotonic()
                show((start + len(part)) / len(missing))
                times.append((time.monotonic() - before) / len(part))
                self.seconds_each = float(np.median(times[-50:]))
                needed = self.seconds_each * (len(missing) - start - len(part) + more)
                if len(times) >= _BATCHES_TO_JUDGE_BY and ranks.agreed(clock.lacks(0.95 * needed)):
                    raise clock.too_short(needed, f"to run {name} on each image")
        return np.stack([self.known[row] for row in rows.tolist()])

    def _save(self, rows: list[int]) -> None:
        with with_checksum(self.folder / f"{rows[0]}.npz") as temporary:
            np.savez(temporary, rows=rows, features=[self.known[row] for row in rows])
