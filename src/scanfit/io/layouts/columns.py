"""What each column of a table stands for."""

import re
from dataclasses import dataclass, field

from scanfit.errors import ScanfitError
from scanfit.io.layouts.choices import Ambiguous, Choices
from scanfit.io.layouts.lookup import ENOUGH, Lookup, Naming
from scanfit.io.layouts.masklike import are_masks
from scanfit.io.layouts.sheets import IMAGE_TITLES, Sheet, title_key
from scanfit.io.layouts.spacing import spacing_columns
from scanfit.io.layouts.words import GROUP, MASK, VIEW, is_sequence, word_set, words
from scanfit.io.manifest import label_key, split_named
from scanfit.io.writers import split_suffix

#: Patterns of each role's header, best first, without case, spaces or punctuation.
_ROLES = {
    "label": "label labels class target diagnosis findinglabels finding findings "
    "diagnose diagnóstico klasse classe clase etiqueta",
    "patient": "patient patientid subject subjectid participant participantid pid mrn "
    "(id|anon)?(patient(en)?|paciente|paziente|pat|subject|subj|participant|proband|person|donor)"
    "(id|no|nr|num|number|nummer|name|code|uid)? "
    "lesionid caseid studyid examid slideid videoid studyinstanceuid",
    "site": "site hospital centre center",
    "split": "split partition",
}
MASK_TITLES = MASK | {"target"}
_IDS = GROUP | {"image", "img", "file", "name", "no", "nr", "number", "uid"}
#: Columns with these words describe the patient or the picture.
_ABOUT = word_set(
    "sex gender male female age view side laterality fold kfold height width rows columns size "
    "spacing scanner manufacturer modality date year time id index unnamed name source "
    "note notes comment comments annotator reader rater train test val description url path "
    "frontal lateral ap pa projection position race ethnicity geschlecht alter sexe sexo edad"
)
#: Columns with these are someone's bookkeeping, and are the label only if the user says so.
_BOOKKEEPING = word_set(
    "review reviewed checked verified approved done qc flag flagged include included exclude "
    "excluded use used keep valid labelled labeled annotated quality"
)
_DIAGNOSES = word_set(
    "dx diagnosis diagnostic label class category grade level stage disease pathology outcome "
    "result condition target group"
)
YES, NO = word_set("1 true yes y ja wahr oui"), word_set("0 false no n nein falsch non")
UNSURE = word_set("-1 na n/a nan")
_FLAGS = YES | NO | UNSURE
#: A column may match this share of the files by chance.
_BY_CHANCE = 0.3
#: A column with more different values than a model has classes is no label.
_MOST_LEVELS = 200
#: A table with more columns of unknown meaning is a list of measurements or of metadata.
_MOST_UNKNOWN = 2


@dataclass
class Columns:
    """Positions in the header. `findings` are columns of 0 and 1, in place of a `label`.

    Where no header or option says which is the label, `candidates` may be it, and the others of
    `offered` only if the user chooses them. Several `images` are channels, or with `views` a
    patient's separate images. A `plain` table has few columns of unknown meaning.
    """

    images: dict[int, Naming]
    masks: dict[int, Naming] = field(default_factory=dict)
    roles: dict[str, int] = field(default_factory=dict)
    findings: list[int] = field(default_factory=list)
    spacing: list[int] = field(default_factory=list)
    candidates: list[int] = field(default_factory=list)
    offered: list[int] = field(default_factory=list)
    views: bool = False
    plain: bool = False
    chosen: bool = False
    patient_named: bool = False

    @property
    def taken(self) -> set[int]:
        return {*self.images, *self.masks, *self.roles.values(), *self.findings, *self.spacing}

    @property
    def has_labels(self) -> bool:
        return "label" in self.roles or bool(self.findings)


def read_columns(sheet: Sheet, lookup: Lookup, choices: Choices) -> Columns | None:
    """None if no column names images."""
    if not sheet.rows or (columns := _file_columns(sheet, lookup)) is None:
        return None
    _find_roles(sheet, columns)
    if choices.patient and title_key(choices.patient) in sheet.keys:
        columns.roles["patient"] = sheet.keys.index(title_key(choices.patient))
        columns.patient_named = True
    (image, naming), *_ = columns.images.items()
    ids = (cell for cell in sheet.column(image) if not split_suffix(cell)[1])
    if naming.several and any(len(naming.find(cell)) > 1 for cell in ids):
        columns.roles.setdefault("patient", image)
    named = _positions(sheet, choices.label) or _positions(sheet, choices.usual_label)
    if not set(named) & set(spacing := spacing_columns(sheet)):
        columns.spacing = spacing
    if named and set(named) <= set(columns.masks):
        columns.masks = {index: columns.masks[index] for index in named}
    elif named:
        columns.masks = {}
        _choose(sheet, columns, named)
    elif choices.label:
        columns.roles.pop("label", None)
    elif "label" not in columns.roles:
        _guess_labels(sheet, columns)
    return columns


def _find_roles(sheet: Sheet, columns: Columns) -> None:
    """By their titles. A column of splits is also known by its values."""
    for role, spellings in _ROLES.items():
        index = _titled(sheet, spellings)
        if index is not None and index not in columns.masks and any(sheet.column(index)):
            columns.roles[role] = index
    for index in sorted(set(range(len(sheet.header))) - columns.taken):
        levels, key = set(sheet.column(index)) - {""}, sheet.keys[index]
        splits = list(map(split_named, levels))
        if (len(splits) > 1 and all(splits)) or (key in ("set", "subset") and any(splits)):
            columns.roles.setdefault("split", index)
        elif key == "case" and len(levels) > 2:  # two values tell cases from controls
            columns.roles.setdefault("patient", index)


def _choose(sheet: Sheet, columns: Columns, chosen: list[int]) -> None:
    """A label such as `left grade` holds only for the image of that side."""
    sides = words(*(sheet.header[index] for index in chosen)) & VIEW
    own = {i: naming for i, naming in columns.images.items() if words(sheet.header[i]) & sides}
    if own and columns.views:
        columns.images = own
    columns.roles.pop("label", None)
    columns.roles |= {"label": chosen[0]} if len(chosen) == 1 else {}
    columns.findings, columns.chosen = chosen if len(chosen) > 1 else [], True


def _titled(sheet: Sheet, spellings: str) -> int | None:
    keys = sheet.keys
    key = next((k for each in spellings.split() for k in keys if re.fullmatch(each, k)), None)
    if keys.count(key or "?") > 1:
        raise ScanfitError(f"{sheet.name} has two columns called `{key}`. Remove or rename one.")
    return keys.index(key) if key else None


def _positions(sheet: Sheet, titles: str | None) -> list[int]:
    """Of the column with that title, or of those in a list with commas; none if one is missing."""
    keys = sheet.keys
    wanted = [title_key(titles or "")]
    wanted = wanted if wanted[0] in keys else list(map(title_key, (titles or "").split(",")))
    return [keys.index(key) for key in wanted] if titles and set(wanted) <= set(keys) else []


def _file_columns(sheet: Sheet, lookup: Lookup) -> Columns | None:
    """The column whose values name files is the image. Others are masks, channels or views."""
    titled = _titled(sheet, IMAGE_TITLES)
    namings = _namings(sheet, lookup, titled)
    single = [index for index, naming in namings.items() if not naming.several]

    def is_mask(index: int) -> bool:
        files = (entry for cell in sheet.column(index) for entry in namings[index].find(cell))
        return bool(words(sheet.header[index]) & MASK_TITLES) or (
            len(single) > 1 and are_masks(files)
        )

    masks = {index: namings[index] for index in single if index != titled and is_mask(index)}
    rest = [index for index in namings if index not in masks]
    best = max(rest, key=lambda i: (namings[i].distinct, i == titled, i in single), default=None)
    if best is None or not (namings[best].share or best == titled):
        return None
    channels = [index for index in rest if any(map(is_sequence, words(sheet.header[index])))]
    if len(channels) > 1:
        return Columns({index: namings[index] for index in channels}, masks)
    views = [index for index in rest if index in single and words(sheet.header[index]) & VIEW]
    if len(views) > 1 and best in views:
        return Columns({index: namings[index] for index in views}, masks, views=True)
    return Columns({best: namings[best]}, masks)


def _namings(sheet: Sheet, lookup: Lookup, titled: int | None) -> dict[int, Naming]:
    """The columns that name files. Beside a good `titled` one, no further ids are looked for."""
    namings: dict[int, Naming] = {}
    for index in sorted(range(len(sheet.header)), key=lambda index: index != titled):
        cells, own = list(filter(None, sheet.column(index))), words(sheet.header[index])
        may_be_more = own & (MASK_TITLES | VIEW) or any(map(is_sequence, own))
        is_settled = titled in namings and namings[titled].share > ENOUGH
        if is_settled and not may_be_more and not sheet.has_files(index):
            continue
        is_id = index == titled or bool(own & _IDS) or sheet.keys[index].endswith("id")
        is_number = all(map(_is_number, cells))
        if is_id or (not is_number and 2 * len(set(cells)) > len(cells)):
            naming = lookup.naming(cells, sheet, is_id=is_id)
            if index == titled or naming.share > _BY_CHANCE:
                namings[index] = naming
    return namings


def _guess_labels(sheet: Sheet, columns: Columns) -> None:
    """Several columns of 0 and 1 are findings, unless another column may be the label instead."""
    flags, rivals, unknown = [], [], []
    for index, title in enumerate(sheet.header):
        levels, own = set(map(label_key, sheet.column(index))), words(title)
        about = own & _ABOUT and not own & _DIAGNOSES
        if index in columns.taken or not title or about or title_key(title) == "nofinding":
            continue
        is_flag = _is_flag(sheet.column(index))
        if not is_flag and not 1 < len(levels) <= min(_MOST_LEVELS, max(2, len(sheet.rows) / 2)):
            unknown.append(index)
            continue
        columns.offered.append(index)
        if own & _BOOKKEEPING:
            continue
        columns.candidates.append(index)
        if is_flag:
            flags.append(index)
        elif own & _DIAGNOSES or any(level[:1].isalpha() for level in levels):
            rivals.append(index)
    columns.plain = len(unknown) <= _MOST_UNKNOWN
    if len(flags) > 1 and not rivals:
        columns.findings, columns.candidates = flags, []


def _is_flag(cells: list[str]) -> bool:
    """Whether it holds 0 and 1. A few mistyped cells are named later, but a 2 makes it grades."""
    keys = list(filter(None, map(label_key, cells)))
    odd = [key for key in keys if key not in _FLAGS]
    is_typing = len(odd) <= max(1, len(keys) / 20) or not any(key.isalpha() for key in odd)
    return len(odd) < len(keys) / 2 and is_typing and not any(map(_is_number, odd))


def _is_number(cell: str) -> bool:
    return cell.replace(".", "").isdigit()


def settle_label(sheet: Sheet, columns: Columns, asked: bool) -> None:
    """Where nothing else gives labels, takes the one candidate or asks which it is.

    Failing any other, a column of many numbers is one if it is the table's only other column, or
    if the user `asked` for labels.
    """
    free = [at for at, title in enumerate(sheet.header) if title and at not in columns.taken]
    alone = len(free) == 1 and not words(sheet.header[free[0]]) & (_ABOUT | _IDS | _BOOKKEEPING)
    for index in free if (asked or alone) and not columns.offered else ():
        cells = [cell.lstrip("-").replace(",", "") for cell in sheet.column(index)]
        if len(set(cells)) > 2 and all(map(_is_number, cells)):
            columns.candidates.append(index)
            columns.offered.append(index)
    titles = [sheet.header[index] for index in columns.candidates]
    if len(titles) == 1 and (columns.plain or words(*titles) & _DIAGNOSES):
        _choose(sheet, columns, columns.candidates)
    elif columns.candidates:
        raise ask_for_label(sheet, columns.offered, f"{sheet.name} has no `label` column.", {})


def ask_for_label(
    sheet: Sheet, offered: list[int], doubt: str, other: dict[str, list[str]]
) -> Ambiguous:
    found, flags = {}, []
    for index in offered:
        levels = sorted(set(map(label_key, sheet.column(index))) - {""})
        shown = ", ".join(levels[:4]) + ", ..." * (len(levels) > 4)
        if len(levels) > 1:
            found[f"learn `{sheet.header[index]}` ({shown})"] = ["--label", sheet.header[index]]
        flags += [sheet.header[index]] * _is_flag(sheet.column(index))
    if len(flags) > 1:
        found["learn the columns of 0 and 1 together"] = ["--label", ",".join(flags)]
    return Ambiguous(doubt, found | other)
