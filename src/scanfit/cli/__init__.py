"""Options in, progress and messages out."""

import gc
import sys

from scanfit.clock import Clock
from scanfit.errors import ScanfitError


def main() -> None:
    Clock.process_started = Clock.now()
    gc.set_threshold(200_000)  # importing PyTorch otherwise spends a fifth of its time collecting
    from scanfit.cli.commands import app

    try:
        app(prog_name="scanfit")
    except ScanfitError as error:
        _stop(str(error))
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _stop(
            f"{where}{error.strerror or error}. Check the path, its permissions and the free space."
        )
    finally:
        gc.freeze()  # and so does its last collection, at exit


def _stop(message: str) -> None:
    sys.stderr.write(f"error: {message}\n")
    sys.exit(2)
