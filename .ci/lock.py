"""Writes constraints.txt: the installed versions of the named packages and of all they need."""

import sys
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

versions, seen, waiting = {}, set(), [Requirement(text) for text in sys.argv[1:]]
while waiting:
    wanted = waiting.pop()
    name, package = canonicalize_name(wanted.name), distribution(wanted.name)
    versions[name] = package.version.partition("+")[0]  # any build will do, such as torch's +cpu
    for extra in {"", *wanted.extras}:
        if (name, extra) not in seen:
            seen.add((name, extra))
            needs = map(Requirement, package.requires or ())
            waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]

lines = [f"{name}=={version}\n" for name, version in sorted(versions.items()) if name != "scanfit"]
heading = "# The versions that `make test` and CI install. `make lock` writes this file.\n"
(Path(__file__).parents[1] / "constraints.txt").write_text(heading + "".join(lines))
