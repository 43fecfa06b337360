"""The patients of the scans that `suggest` chooses from."""

import os
from pathlib import Path

from scanfit.io.layouts import Data, find, patient_in
from scanfit.io.layouts.choices import Choices
from scanfit.io.layouts.inventory import TABLES
from scanfit.io.layouts.sheets import read_sheet, title_key
from scanfit.io.layouts.unlabelled import find_unlabelled
from scanfit.io.manifest import Case, Manifest
from scanfit.io.scan import Source


def with_patients(
    sources: list[Source], inputs: list[Data], dims: int, choices: Choices
) -> list[Case]:
    """Each source once, with the patient that a pattern, a table or its folder gives it."""
    like = Manifest([Case(Source("", channels=sources[0].channels))], channels=choices.channels)
    stated = []
    for item in inputs:
        path = Path(item) if isinstance(item, str | os.PathLike) else None
        if path and path.is_dir():
            stated += find_unlabelled((str(path),), like, dims, choices).cases
        elif hasattr(item, "itertuples") or (path and path.suffix.lower() in TABLES):
            has_column = title_key(choices.patient or "?") in read_sheet(path or item).keys
            column = choices.patient if has_column else None
            stated += find([item], labelled=False, patient=column).cases
    patients = {Path(case.image.name).absolute(): case.patient for case in stated}
    cases = {}
    for source in sources:
        place = Path(source.name).absolute()
        patient = patient_in(source.name, choices.patient_pattern) or patients.get(place, "")
        cases[place if source.array is None else id(source)] = Case(source, patient=patient)
    return list(cases.values())
