"""Options in, progress and messages out."""

import gc
import io
import sys

from scanfit.clock import Clock
from scanfit.errors import ScanfitError


def main() -> None:
    Clock.process_started = Clock.now()
    gc.set_threshold(200_000)  # importing PyTorch otherwise spends a fifth of its time collecting
    from scanfit.cli.commands import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's code page on Windows lacks most signs
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.argv[1:] = _with_globs_kept(sys.argv[1:])
    try:
        app(prog_name="scanfit")
    except ScanfitError as error:
        _stop(str(error))
    except MemoryError:
        _stop("Memory ran out, and the work is unfinished. Free some.")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _stop(
            f"{where}{error.strerror or error}. Check the path, its permissions and the free space."
        )
    finally:
        gc.freeze()  # and so does its last collection, at exit


def _with_globs_kept(words: list[str]) -> list[str]:
    """On Windows, Typer expands any word that matches files, even in quotes. `--images=*` can't."""
    kept: list[str] = []
    for word in words:
        is_glob = kept[-1:] in (["--images"], ["--masks"])
        kept.append(f"{kept.pop()}={word}" if is_glob else word)
    return kept


def _stop(message: str) -> None:
    sys.stderr.write(f"error: {message}\n")
    sys.exit(2)
