import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def test_the_lock_has_every_dependency_at_an_allowed_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    locked = dict(re.findall(r"(.+)==(.+)", (ROOT / "constraints.txt").read_text()))
    for lines in (project["dependencies"], *project["optional-dependencies"].values()):
        for needed in map(Requirement, lines):
            if needed.name != "scanfit":
                assert needed.name in locked, "run `make lock`"
                assert locked[needed.name] in needed.specifier
