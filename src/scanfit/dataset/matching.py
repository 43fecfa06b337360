"""The structures of new data, in the values of a trained model."""

from dataclasses import replace

from scanfit.dataset.structures import Structures, quoted
from scanfit.dataset.target import Target, plain_name
from scanfit.errors import ScanfitError
from scanfit.io.annotations.labelmap import name_key
from scanfit.io.findings import Finding


def matched(data: Structures, model: Target) -> Structures:
    """By name where both sides have names, else by colour, else by value."""
    own, notes = data.target, []
    lacking: list[tuple[str, ...]] = [()] * len(data.lookups)
    if _has_names(own) and _has_names(model):
        values = _by_name(own, model)
        for row, unknown in enumerate(data.unknown):
            marked = set(map(name_key, own.classes)) - set(map(name_key, unknown))
            lacking[row] = tuple(name for name in model.classes if name_key(name) not in marked)
        known = set(map(name_key, model.classes))
        if others := [name for name in own.classes if name_key(name) not in known]:
            notes.append(f"The model doesn't know {quoted(others)}, which is therefore not scored.")
    elif len(own.values) == len(model.values) == 2 and _both_plain_marks(own, model):
        values = {own.values[1]: model.values[1]}
    elif own.colours and model.colours:
        by_colour = {colour: value for value, colour in model.colours.items()}
        values = {value: by_colour.get(own.colours.get(value, ""), 0) for value in own.values[1:]}
    else:
        values = {v: v if data.numbered and v in model.values else 0 for v in own.values[1:]}
        if _has_names(own) or _has_names(model):
            notes.append("Only one of the model and the masks has names, so values are matched.")
    if not all(values.values()) and not (_has_names(own) and _has_names(model)):
        raise _mismatch(own, model)
    lookups = [{old: values.get(new, new) for old, new in one.items()} for one in data.lookups]
    findings = data.findings + [Finding("masks", note) for note in notes]
    return replace(data, target=model, lookups=lookups, unknown=lacking, findings=findings)


def _has_names(target: Target) -> bool:
    """A structure that is called by its value or its colour has no name."""
    plain = {plain_name(value, target.colours.get(value, "")) for value in target.values}
    return not set(target.classes) <= plain


def _both_plain_marks(*targets: Target) -> bool:
    """Whether the only structures of two sides may be one: not `2` and `3`, or red and green."""
    if all(target.colours for target in targets):
        return False
    return any(t.colours or _has_names(t) for t in targets) or all(
        t.values[1] in (1, 255, 65535) for t in targets
    )


def _by_name(own: Target, model: Target) -> dict[int, int]:
    """Each value becomes one of the model's that lies in the same of the shared structures."""
    shared = set(map(name_key, own.classes)) & set(map(name_key, model.classes))

    def names(target: Target, value: int) -> set[str]:
        return {name_key(name) for name, group in target.structures.items() if value in group}

    theirs = {value: names(model, value) for value in model.values}
    values = {}
    for value in own.values[1:]:
        wanted = names(own, value) & shared
        fits = [other for other in model.values if theirs[other] & shared == wanted]
        if not shared or not fits:
            raise _mismatch(own, model)
        values[value] = min((len(theirs[other]), other != value, other) for other in fits)[2]
    return values


def _mismatch(own: Target, model: Target) -> ScanfitError:
    return ScanfitError(
        f"The masks hold {quoted(own.classes)}, but the model knows {quoted(model.classes)}, "
        "and they can't be matched. Use the same names, colours or values as in training; "
        "a dataset.json can name a mask's values."
    )
