"""The cache: arrays of any shapes, made once in parallel and then memory-mapped."""

import copy
import hashlib
import itertools
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from scanfit.clock import Clock
from scanfit.files import atomic, cache_folder
from scanfit.parallel import spread, workers
from scanfit.progress import bar

#: Raise it when a cached array would come out differently.
_VERSION = 3
#: A kill or a changed file costs one shard; each shard holds a file open while it is mapped.
_SHARDS = 32
_FOOTER = 8

Item = tuple[list[np.ndarray], dict[str, Any]]


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:24]


def stamp(file: str) -> tuple[object, ...]:
    """Changes whenever the file does, even if its modification time is set back."""
    status = os.stat(file)  # noqa: PTH116
    return file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Store:
    """Items, each a few arrays and a dictionary of facts. `keys` must say all that makes them.

    A shard is one file: the arrays' bytes, their index as JSON, and the index's length.
    """

    def __init__(
        self, keys: Sequence[str], make: Callable[[int], Item], title: str, clock: Clock
    ) -> None:
        self.keys = keys
        size = math.ceil(len(keys) / _SHARDS)
        shards = {}
        for start in range(0, len(keys), size):
            rows = range(len(keys))[start : start + size]
            name = fingerprint(_VERSION, start, keys[start : start + size])
            shards[cache_folder() / "arrays" / name] = rows
        missing = {path: rows for path, rows in shards.items() if not path.exists()}
        _build(missing, make, title, clock)
        self.arrays: list[list[np.ndarray]] = []
        self.facts: list[dict[str, Any]] = []
        for path in shards:
            self._open(path)
            if any("problem" in facts for facts in self.facts[-size:]):
                path.unlink(missing_ok=True)  # a fault may pass without the file changing

    def __len__(self) -> int:
        return len(self.arrays)

    def only(self, rows: list[int]) -> "Store":
        part = copy.copy(self)
        part.keys = [self.keys[row] for row in rows]
        part.arrays = [self.arrays[row] for row in rows]
        part.facts = [self.facts[row] for row in rows]
        return part

    def _open(self, path: Path) -> None:
        mapped = np.asarray(np.memmap(path, dtype=np.uint8, mode="r"))
        length = int.from_bytes(mapped[-_FOOTER:].tobytes(), "little")
        for places, facts in json.loads(mapped[-_FOOTER - length : -_FOOTER].tobytes()):
            self.arrays.append([np.ndarray(shape, kind, mapped, at) for at, kind, shape in places])
            self.facts.append(facts)


def _build(
    shards: dict[Path, range], make: Callable[[int], Item], title: str, clock: Clock
) -> None:
    def packed(row: int) -> Item:
        arrays, facts = make(row)
        return list(map(np.ascontiguousarray, arrays)), facts

    rows = [row for shard in shards.values() for row in shard]
    with closing(spread(packed, rows, _bytes)) as made, bar(title) as show:
        items = _watched(made, len(rows), clock, show)
        for path, shard in shards.items():
            _write(path, itertools.islice(items, len(shard)))


def _bytes(item: Item) -> int:
    return sum(array.nbytes for array in item[0])


def _watched(
    items: Iterator[Item], total: int, clock: Clock, show: Callable[[float], None]
) -> Iterator[Item]:
    """Refuses once the rest won't fit the time. The first items also pay for imports."""
    for done, item in enumerate(items, 1):
        show(done / total)
        if (steady := done - workers()) <= 0:
            started = time.monotonic()
        elif steady > 4 and (spent := time.monotonic() - started) > 1:
            clock.require(spent / (steady + workers()) * (total - done), "to read the data")
        yield item


def _write(path: Path, items: Iterable[Item]) -> None:
    index = []
    with atomic(path) as temporary, temporary.open("wb") as file:
        for arrays, facts in items:
            places = []
            for array in arrays:
                file.write(bytes(-file.tell() % 8))
                places.append((file.tell(), array.dtype.str, array.shape))
                file.write(array.data)
            index.append((places, facts))
        text = json.dumps(index).encode()
        file.write(text + len(text).to_bytes(_FOOTER, "little"))
