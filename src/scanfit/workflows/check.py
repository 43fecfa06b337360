"""`scanfit check`."""

from dataclasses import replace
from typing import Unpack

from scanfit.clock import Clock
from scanfit.dataset.audit import Audit, audit
from scanfit.dataset.study import make_study
from scanfit.dataset.survey import DEFAULT_LIMIT, survey
from scanfit.io.findings import Finding
from scanfit.io.layouts import Data, NoLabels, find, gather
from scanfit.recipe.options import CheckOptions, parse_options


def check(data: "Data | list[Data]", *more: Data, **options: Unpack[CheckOptions]) -> Audit:
    """What is in the data and what is wrong with it, with the splits that `train` would make."""
    checked, items = parse_options(options, CheckOptions), gather(data, *more)
    try:
        manifest = find(items, label=checked.label, patient_pattern=checked.patient_pattern)
    except NoLabels:
        manifest = find(items, patient_pattern=checked.patient_pattern, labelled=False)
    surveyed = survey(manifest, DEFAULT_LIMIT, Clock())
    problems = tuple(surveyed.problems().values())
    text = f"{len(problems)} files can't be used:"
    unusable = [Finding("unusable", text, problems)] if problems else []
    if len(problems) == len(manifest.cases):
        return Audit("none", {}, {}, unusable)
    sound = surveyed.sound_part()
    target = sound.target(checked.positive)
    found = audit(make_study(sound, target, seed=checked.seed, test_fraction=checked.test_fraction))
    return replace(found, findings=unusable + found.findings)
