"""`scanfit download`."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from scanfit.files import Outputs, atomic
from scanfit.nets.hub import FOR_AUTO, from_hub, place_in
from scanfit.progress import say


def download(models: str | Sequence[str] = (), *, out: str | os.PathLike[str]) -> Path:
    """Copies pretrained weights into the folder `out`, for a machine without the internet.

    `models` are timm's names. Without any, it takes all that `auto` can pick.
    """
    folder, names = Path(out), [models] if isinstance(models, str) else models or FOR_AUTO
    with Outputs(folder, "scanfit download") as outputs:
        outputs.require_free([])
        for name in names:
            file = Path(from_hub(name))
            with atomic(place_in(folder, name, file.parent.name)) as temporary:
                shutil.copyfile(file, temporary)
    say(f"Wrote {folder}. Copy it to the other machine, and set SCANFIT_WEIGHTS to it there.")
    return folder
