"""Structures that arrive piece by piece, and may overlap, become one label map."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from scanfit.io.annotations.labelmap import LabelMap, Segment, bounding_box, name_key

OVERLAP = "Structures overlap. A pixel can have one value, so the smaller structure lies on top."
NO_AREA = "Points, lines and open contours enclose no area, so they are left out."

#: Where the first pixel lies in the image, and which pixels from there on are inside.
Piece = tuple[tuple[int, ...], np.ndarray]


@dataclass
class _Structure:
    segment: Segment
    value: int
    pieces: list[Piece] = field(default_factory=list)


class Drawing:
    """Keeps each piece cropped, so that a hundred structures don't take a hundred volumes."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.notes: list[str] = []
        self._structures: dict[object, _Structure] = {}

    def add(self, segment: Segment, piece: Piece | None = None, value: int = 0) -> None:
        """Pieces with one name, else one colour, else one value, make one structure.

        `value` is the file's own number, if it has one. What lies outside the image is cut off.
        """
        key = (name_key(segment.name),) if segment.name else segment.colour or value
        structure = self._structures.setdefault(key, _Structure(segment, value))
        if piece is None:
            return
        corner, inside = np.array(piece[0]), piece[1]
        start = (-corner).clip(0)
        inside = inside[tuple(map(slice, start, (self.shape - corner).clip(0)))]
        box = bounding_box(inside)
        if inside[box].size:
            corner = corner + start + [side.start for side in box]
            structure.pieces.append((tuple(corner), inside[box].copy()))

    @property
    def empty(self) -> bool:
        return not any(structure.pieces for structure in self._structures.values())

    def label_map(self) -> LabelMap:
        """A structure keeps its file's number, unless another one has taken that."""
        structures = sorted(
            self._structures.values(),
            key=lambda s: (s.segment != Segment(), "" if s.value else name_key(s.segment.name)),
        )
        wanted = {structure.value for structure in structures}
        free = (value for value in itertools.count(1) if value not in wanted)
        by_value: dict[int, _Structure] = {}
        for structure in structures:
            kept = structure.value and structure.value not in by_value
            by_value[structure.value if kept else next(free)] = structure
        values = np.zeros(self.shape, np.min_scalar_type(max(by_value, default=0)))
        sizes = {v: sum(np.count_nonzero(p) for _, p in s.pieces) for v, s in by_value.items()}
        notes = list(self.notes)
        for value in sorted(by_value, key=lambda value: -sizes[value]):
            for corner, inside in by_value[value].pieces:
                part = values[tuple(map(slice, corner, np.add(corner, inside.shape)))]
                if (inside & (part != 0) & (part != value)).any():
                    notes.append(OVERLAP)
                part[inside] = value
        legend = {value: s.segment for value, s in by_value.items() if s.segment != Segment()}
        numbered = all(value == structure.value for value, structure in by_value.items())
        return LabelMap(values, legend, tuple(dict.fromkeys(notes)), numbered)


def filled(outlines: list[np.ndarray], shape: tuple[int, ...]) -> Piece:
    """The pixels whose centres lie inside an odd number of outlines, so that inner ones are holes.

    A point is (row, column), with pixel centres at whole numbers. Each edge switches its rows on
    or off from where it crosses them. scikit-image tests every pixel against every edge instead,
    which takes too long for a body's contours.
    """
    start = np.concatenate(outlines)
    end = np.concatenate([np.roll(outline, -1, axis=0) for outline in outlines])
    low, high = (np.ceil(p).clip(0, shape).astype(int) for p in (start.min(0), start.max(0)))
    first, last = np.ceil(np.sort([start[:, 0], end[:, 0]], axis=0)).clip(0, shape[0]).astype(int)
    counts = last - first
    edges = np.repeat(np.arange(len(start)), counts)
    rows = np.arange(len(edges)) + (first - counts.cumsum() + counts)[edges]
    start, step = start[edges], (end - start)[edges]
    columns = start[:, 1] + (rows - start[:, 0]) * step[:, 1] / step[:, 0]
    columns = np.ceil(columns).clip(low[1], high[1]).astype(int)
    switches = np.zeros(high - low + (0, 1), bool)
    np.logical_xor.at(switches, (rows - low[0], columns - low[1]), True)
    return tuple(low), np.logical_xor.accumulate(switches, axis=1)[:, :-1]
