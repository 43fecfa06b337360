"""What each value of each mask stands for: named structures, a colour or only a number."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from scanfit.dataset.instances import are_instances
from scanfit.dataset.target import plain_name
from scanfit.errors import ScanfitError
from scanfit.io.annotations.labelmap import name_key
from scanfit.io.findings import Finding
from scanfit.io.manifest import Case

#: In a lookup, the value of pixels that are left out of the loss and the figures.
IGNORED = -1
SPECIAL = {"ignore": IGNORED, "background": 0}


@dataclass(frozen=True)
class Label:
    """One value of the target: the structures that it is part of, else a colour, else a number.

    Beside `names`, `number` tells apart values that lie in the same regions.
    """

    names: frozenset[str] = frozenset()
    colour: str = ""
    number: int = 0


@dataclass
class MaskLabels:
    """`labels` has, for each case, what each value of its label map stands for."""

    cases: list[Case]
    facts: list[dict[str, Any]]
    labels: list[dict[int, Label]] = field(default_factory=list)
    spellings: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    declared: dict[Label, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    def check_colours(self) -> None:
        """A colour's number means nothing if it differs between the files of a site, and then a
        dataset.json can't name the colours, unless there is only one."""
        sites = defaultdict(list)
        for row, case in enumerate(self.cases):
            if any(colour for _, _, colour in self.facts[row]["legend"]):
                sites[case.site, repr(case.declared)].append(row)
        for site, rows in sites.items():
            pairs = {
                (value, colour) for row in rows for value, _, colour in self.facts[row]["legend"]
            }
            colours = {colour for _, colour in pairs}
            if len(pairs) == len(colours) and all(self.facts[row]["numbered"] for row in rows):
                continue
            for row in rows:
                self.facts[row] = self.facts[row] | {"numbered": False}
            if (declared := self.cases[rows[0]].declared) and max(len(declared), len(colours)) > 1:
                text = "dataset.json names values, but the masks hold colours, so it is not used."
                self.note(text, rows)
                self.cases = [
                    replace(case, declared={}) if (case.site, repr(case.declared)) == site else case
                    for case in self.cases
                ]

    def read(self) -> None:
        """Sites that declare the most come first, so that others' regions are unions of theirs."""
        sites = {repr(case.declared): case.declared for case in self.cases}
        ordered = sorted(sites, key=lambda site: -len(sites[site]))
        tables = {site: self._declare(sites[site]) for site in ordered}
        for case, facts in zip(self.cases, self.facts, strict=True):
            table, labels = tables[repr(case.declared)], {}
            legend = {value: (name, colour) for value, name, colour in facts["legend"]}
            for value in facts["values"]:
                name, colour = legend.get(value, ("", ""))
                if name:
                    labels[value] = Label(frozenset([name_key(name)]))
                    self.spellings[name_key(name)][name] += 1
                elif value in table and facts["numbered"]:
                    labels[value] = table[value]
                else:
                    labels[value] = Label(colour=colour, number=0 if colour else value)
            self.labels.append(labels)
        self._one_declared([tables[repr(case.declared)] for case in self.cases])

    def _declare(self, declared: dict[str, tuple[int, ...]]) -> dict[int, Label]:
        keys, earlier, table = set(map(name_key, declared)), list(self.declared), {}
        for name in declared:
            self.spellings[name_key(name)][name] += 1
        for value in sorted({value for group in declared.values() for value in group} - {0}):
            names = frozenset(name_key(name) for name in declared if value in declared[name])
            fits = [label for label in earlier if label.names & keys == names]
            new = Label(names, number=value if Label(names) in self.declared else 0)
            table[value] = min(
                fits, key=lambda fit: (len(fit.names), self.declared[fit] != value), default=new
            )
            self.declared.setdefault(table[value], value)
        return table

    def _one_declared(self, tables: list[dict[int, Label]]) -> None:
        """Where a site declares one structure, a mask's 1, 255 or only colour is that one."""
        colours = {label for label in self.found() if label.colour}
        marks = {Label(number=1), Label(number=255), *(colours if len(colours) == 1 else ())}
        rows = []
        for row, (labels, table) in enumerate(zip(self.labels, tables, strict=True)):
            named = [label for label in table.values() if not is_special(label)]
            own = [value for value, label in labels.items() if not is_special(label)]
            if len(named) == len(own) == 1 and labels[own[0]] in marks:
                labels[own[0]] = named[0]
                rows.append(row)
        self.note("The mask's only value is taken for the only structure in dataset.json.", rows)

    def unite_instances(self) -> None:
        rows = [
            row for row, own in enumerate(self.labels) if not any(x.names for x in own.values())
        ]
        rows = [row for row in rows if not self.cases[row].declared]
        distinct = {label for row in rows for label in self.labels[row].values()}
        if are_instances([self.facts[row] for row in rows], len(distinct)):
            for row in rows:
                self.labels[row] = dict.fromkeys(self.labels[row], Label(number=1))
                self.facts[row] = self.facts[row] | {"numbered": False, "legend": []}
            text = "Each object has a value of its own. All of them together are one structure."
            self.note(text, rows)

    def unite_marks(self) -> None:
        """0/1 in some files and 0/255 in others mark the same, unless a file has both."""
        counts = Counter(x for own in self.labels for x in own.values() if not x.names)
        numbers = {label.number for label in counts}
        alone = all(sum(not x.names for x in own.values()) < 2 for own in self.labels)
        if len(numbers) > 1 and numbers <= {1, 255, 65535} and alone:
            usual = counts.most_common(1)[0][0]
            shown = " or ".join(map(str, sorted(numbers)))
            text = f"The masks mark one structure with {shown}. These are read as {usual.number}."
            self.note(text, self._replace(dict.fromkeys(counts, usual), range(len(self.cases))))

    def match_unnamed(self) -> None:
        """Gives plain numbers the names or colours that other files have for them."""
        rows = [
            row
            for row, (case, own) in enumerate(zip(self.cases, self.labels, strict=True))
            if not case.declared and not any(label.names for label in own.values())
        ]
        found, values = self.found(), self.values()
        named = {
            label for label in {*found, *self.declared} if label.names and not is_special(label)
        }
        plain = {label for row in rows for label in self.labels[row].values()}
        others = named or {label for label in found if label.colour}
        matches = {}
        for label in sorted(plain - others if others else (), key=repr):
            grey = Label(colour="#" + f"{label.number:02x}" * 3)
            same = [x for x in others if label.number in (values[x] or [self.declared.get(x)])]
            if len(named) == len(plain) == 1:
                matches[label] = next(iter(named))
            elif not named and (grey in others or len(same) != 1):
                matches[label] = grey if label.number < 256 else label
            elif len(same) == 1 and len(values[same[0]]) < 2:
                matches[label] = same[0]
            elif same or label.colour or not any(values[other] for other in named):
                example = next(row for row in rows if label in self.labels[row].values())
                raise ScanfitError(
                    f"Some masks name their structures, but {self.file(example)} has only "
                    f"`{self.name(label)}`, and the others don't tell which structure that is. "
                    "Name the values of such masks in a dataset.json beside their folder."
                )
        if named:
            pairs = ", ".join(f"{self.name(a)} is {self.name(b)}" for a, b in matches.items())
            text = f"Masks without names are matched with the others by value: {pairs}."
            self.note(text, self._replace(matches, rows))
        else:
            self._replace(matches, rows)

    def _replace(self, matches: dict[Label, Label], rows: Iterable[int]) -> list[int]:
        """Returns the rows that changed."""
        changed = [r for r in rows if any(matches.get(x, x) != x for x in self.labels[r].values())]
        for row in changed:
            self.labels[row] = {value: matches.get(x, x) for value, x in self.labels[row].items()}
        return changed

    def found(self) -> set[Label]:
        return {label for own in self.labels for label in own.values()}

    def values(self) -> dict[Label, Counter[int]]:
        """How often the files give each label each number."""
        values: dict[Label, Counter[int]] = defaultdict(Counter)
        for own, facts in zip(self.labels, self.facts, strict=True):
            for value, label in own.items() if facts["numbered"] else ():
                if facts["legend"] or not label.colour:  # a grey of 255 is no palette index
                    values[label][value] += 1
        return values

    def name(self, label: Label) -> str:
        names = [self.spellings[key].most_common(1)[0][0] for key in sorted(label.names)]
        return " and ".join(names) or plain_name(label.number, label.colour)

    def file(self, row: int) -> str:
        return self.cases[row].annotations[0].source.name

    def note(self, text: str, rows: list[int]) -> None:
        self.findings += mask_finding("masks", text, [self.cases[row] for row in rows])


def mask_finding(kind: str, text: str, cases: list[Case]) -> list[Finding]:
    """One finding with the count and the annotation files of `cases`, or none without cases."""
    files = tuple(dict.fromkeys(case.annotations[0].source.name for case in cases))
    count = f"{len(cases)} case" + "s" * (len(cases) > 1)
    return [Finding(kind, f"{text} This concerns {count}.", files)] if cases else []


def is_special(label: Label) -> bool:
    return len(label.names) == 1 and label.names <= SPECIAL.keys()
