"""A frozen trunk's features: computed once per image, and kept for folds and for `--resume`."""

import time
from pathlib import Path

import numpy as np

from scanfit import ranks
from scanfit.clock import Clock
from scanfit.data.store import Store
from scanfit.device import Device
from scanfit.files import atomic
from scanfit.model.member import batch_size, infer
from scanfit.nets.classifier import Classifier
from scanfit.progress import bar

_SECONDS_BETWEEN_SAVES = 2


class Features:
    def __init__(self, network: Classifier, store: Store, device: Device, folder: Path) -> None:
        self.network, self.store, self.device = device.place(network).eval(), store, device
        self.folder = folder
        self.known: dict[int, np.ndarray] = {}
        for file in folder.glob("[0-9]*.npz"):
            with np.load(file, allow_pickle=False) as saved:
                self.known.update(zip(saved["rows"].tolist(), saved["features"], strict=True))
        ranks.require_equal(len(self.known))

    def of(self, rows: np.ndarray, clock: Clock) -> np.ndarray:
        """Refuses once it is clear that `clock` is far too short."""
        missing = [row for row in rows.tolist() if row not in self.known]
        size = batch_size(self.network.spec, self.device)
        step, unsaved, saved = size * ranks.count(), [], time.monotonic()
        started = saved
        with bar(f"features of {self.network.spec.name}") as show:
            for start in range(0, len(missing), step):
                part = missing[start : start + step]
                images = [self.store.arrays[row][0] for row in part]
                found = infer(self.network.features, images, size, self.device)
                self.known.update(zip(part, found, strict=True))
                unsaved += part
                show((start + len(part)) / len(missing))
                spent = time.monotonic() - started
                if spent > 2 and ranks.count() == 1:
                    needed = spent * (len(missing) / (start + len(part)) - 1)
                    clock.require(0.85 * needed, f"to run {self.network.spec.name} on each image")
                if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES and ranks.rank() == 0:
                    with atomic(self.folder / f"{unsaved[0]}.npz") as temporary:
                        np.savez(temporary, rows=unsaved, features=[self.known[r] for r in unsaved])
                    unsaved, saved = [], time.monotonic()
        return np.stack([self.known[row] for row in rows.tolist()])
