"""Windows' rules for files, imitated on Linux: none is deleted or replaced while open or mapped."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

import made
import numpy as np
import pytest
from typer._click.utils import _expand_args

import scanfit
from scanfit import ScanfitError, files, parallel
from scanfit.cli import _with_globs_kept
from scanfit.clock import Clock
from scanfit.store import Store, with_checksum


def held():
    names = {line.split(None, 5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            names.add(str(link.readlink()))
    return names


@pytest.fixture
def windows(tmp_path, monkeypatch):
    if sys.platform not in ("linux", "win32"):
        pytest.skip("finds open files through /proc")

    def strict(call):
        def refusing(*paths, dir_fd=None):
            folder = Path(f"/proc/self/fd/{dir_fd}" if dir_fd else "")
            if held() & {str((folder / path).resolve()) for path in paths}:
                raise PermissionError(errno.EACCES, "Access is denied", str(paths[0]))
            return call(*(folder / path for path in paths))

        return refusing

    for name in ("unlink", "remove", "replace", "rename") if sys.platform == "linux" else ():
        monkeypatch.setattr(os, name, strict(getattr(os, name)))
    monkeypatch.setattr(parallel, "_can_fork", lambda: False)
    monkeypatch.setattr(files, "_PAUSES", (0, 0))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def stored(value, **facts):
    return Store(["key"], lambda _: ([np.full(300, value)], facts), "reading", Clock())


def test_a_shard_with_a_problem_is_made_again_while_it_is_mapped(windows):
    first, second, third, fourth = (
        stored(1, problem=""),
        stored(2, problem=""),
        stored(3),
        stored(4),
    )
    assert [store.arrays[0][0][0] for store in (first, second, third, fourth)] == [1, 2, 3, 3]


def test_two_processes_make_the_same_cached_file(windows, monkeypatch):
    first = stored(1)
    (file,) = files.cache_folder().glob("arrays/*")
    with with_checksum(file) as temporary:
        temporary.write_bytes(b"the same")
    monkeypatch.setattr("scanfit.store.intact", lambda _: set())  # as before the first was done
    assert stored(1).arrays[0][0].tolist() == first.arrays[0][0].tolist()


def test_clearing_a_cache_in_use_says_what_is_left(windows):
    store = stored(1)
    with pytest.raises(ScanfitError, match="could not be deleted"):
        files.clear_cache()
    del store
    files.clear_cache()
    assert not files.cache_folder().exists()


def test_an_output_that_is_open_elsewhere_is_named_and_kept(windows, tmp_path):
    with files.Outputs(tmp_path):
        files.write_text(table := tmp_path / "predictions.csv", "a\nb")
        with table.open(), pytest.raises(PermissionError, match=r"another program.*predictions"):
            files.write_text(table, "new")
    assert table.read_bytes() == b"a\nb" and not list(tmp_path.glob(f"{files.PARTIAL}*"))


def test_a_bad_file_and_then_a_resumed_run(windows, tmp_path, monkeypatch):
    data, out = made.class_folders(tmp_path / "data", 20), tmp_path / "run"
    bad = min(data.glob("*/*")).with_name("bad.png")
    bad.write_text("no picture")
    assert not scanfit.check(data).usable
    bad.unlink()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("scanfit.workflows.train.publish_run", lambda *_, **__: 1 / 0)
        scanfit.train(data, out=out, **made.QUICK)
    scanfit.train(data, out=out, resume=True, **made.QUICK)
    assert not (out / files.WORK).exists()


def test_a_glob_reaches_scanfit_as_it_was_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.png").touch()
    words = _expand_args(_with_globs_kept(["check", "*.png", "--images", "*.png"]))
    assert words == ["check", "a.png", "--images=*.png"]


def test_any_name_can_be_printed_into_a_pipe(tmp_path):
    data = made.class_folders(tmp_path, 12, names=["正常", "肺炎"])
    result = made.cli(
        "check", data, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, encoding="cp1252"
    )
    assert result.returncode == 0 and "\\u80ba" in result.stdout
