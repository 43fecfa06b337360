"""`scanfit demo`."""

import itertools
import os
from pathlib import Path

from scanfit.errors import ScanfitError
from scanfit.io.phantoms import write_phantoms
from scanfit.progress import say
from scanfit.workflows.evaluate import evaluate
from scanfit.workflows.predict import predict
from scanfit.workflows.result import Result
from scanfit.workflows.train import train


def demo(*, out: str | os.PathLike[str] | None = None) -> Result:
    """Trains on synthetic pictures, then evaluates and predicts on those of a noisier "site"."""
    unused = (Path(f"scanfit-demo-{n}".removesuffix("-1")) for n in itertools.count(1))
    folder = Path(out) if out else next(path for path in unused if not path.exists())
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ScanfitError(f"{folder} is not empty. Choose another --out.")
    say(f"Writing synthetic pictures to {folder}")
    home = write_phantoms(folder / "synthetic-a", patients=300, seed=0, noise=0.03)
    away = write_phantoms(folder / "synthetic-b", patients=50, seed=1, noise=0.04)
    run = train(home, out=folder / "run", init="none", time="25s")
    say(f"On the second synthetic site:\n{evaluate(run, away, out=folder / 'evaluation')}")
    predict(run, away.parent / "images", out=folder / "predictions.csv")
    return run
