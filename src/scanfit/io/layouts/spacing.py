"""A table's column of pixel sizes, for files that have no spacing of their own."""

import re

from scanfit.io.layouts.sheets import Sheet

_MILLIMETRES = {"mm": 1.0, "cm": 10.0, "um": 0.001, "micron": 0.001, "microns": 0.001}
_UNIT = f"(?:{'|'.join(_MILLIMETRES)})"
_TITLE = re.compile(
    r"(?P<before>[xy])?"
    rf"(?:(?:(?:imager?)?pixel|voxel)?spacing|(?:pixel|voxel|px)size|{_UNIT}(?:per)?(?:pixel|px)|mpp)"
    rf"(?P<after>[xy])?(?:(?:in)?{_UNIT}(?:(?:per)?(?:pixel|px))?)?"
)
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?"


def spacing_columns(sheet: Sheet) -> list[int]:
    """One column, or else those for y and x, or none."""
    matches = [_TITLE.fullmatch(_plain(key)) for key in sheet.keys]
    axes = {m["before"] or m["after"]: at for at, m in reversed([*enumerate(matches)]) if m}
    if None in axes:
        return [axes[None]]
    return [axes["y"], axes["x"]] if len(axes) == 2 else []


def spacing_in(sheet: Sheet, columns: list[int], row: list[str]) -> tuple[float, ...] | None:
    """In millimetres, or None for an empty cell. Any other fault is a `ValueError`.

    The size of a pixel says nothing about slices, so it gives two numbers rather than one for all.
    """
    parts = [_lengths(row[at], _plain(sheet.keys[at])) for at in columns]
    if not parts or not all(parts):
        return None
    found = tuple(mm for part in parts for mm in part)
    flat = len(found) == 1 and re.search("pixel|px|mpp", sheet.keys[columns[0]])
    return found * 2 if flat else found


def _lengths(cell: str, title: str) -> list[float]:
    """A unit in the cell comes before one in the title."""
    text = _plain(cell.casefold())
    if text in ("", "na", "n/a", "nan", "none", "null", "unknown", "-"):
        return []
    unit = re.search(_UNIT, text) or re.search(_UNIT, title.replace("mpp", "um"))
    text = re.sub(rf"{_UNIT}s?(/(pixel|px))?", "", text)
    if re.fullmatch(r"\d+,\d+( *[x×\\|; ] *\d+(,\d+)?)* *", text):
        text = text.replace(",", ".")
    parts = re.findall(r"[^][()'\" ,;x×\\|]+", text)
    if not 0 < len(parts) < 4 or not all(re.fullmatch(_NUMBER, p) and float(p) for p in parts):
        raise ValueError(cell)
    return [float(part) * _MILLIMETRES[unit[0] if unit else "mm"] for part in parts]


def _plain(text: str) -> str:
    return re.sub("[µμ]", "u", text)
