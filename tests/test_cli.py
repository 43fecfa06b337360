import os
import re
import shutil
import subprocess
import sys

import made
import pytest
from PIL import Image

from scanfit import ScanfitError
from scanfit.recipe.named import read_recipe
from scanfit.recipe.options import checked


def test_help_does_not_import_torch():
    code = "import sys, scanfit.cli.commands; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert "--leave-site-out" in made.cli("train", "--help").stdout


def test_a_mistake_exits_with_2_and_one_message(tmp_path):
    result = made.cli("check", tmp_path / "nowhere")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == f"error: {tmp_path / 'nowhere'} does not exist. Check the path.\n"


def test_the_cache_is_shown_and_cleared(pictures, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert f"Cache: {tmp_path / 'scanfit'}, 0.4 MB" in made.cli("check", pictures).stdout
    made.cli("cache", "--clear")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("5m", 300), ("1h30m", 5400), ("1.5 min", 90)]
)
def test_durations(text, seconds):
    assert checked("time", text) == seconds


@pytest.mark.parametrize(
    ("name", "value"), [("time", "soon"), ("epochs", 0), ("threshold", "sens@90"), ("lr", "nan")]
)
def test_wrong_options_are_named(name, value):
    with pytest.raises(ScanfitError, match=f"--{name} is"):
        checked(name, value)


def test_a_misspelt_key_in_a_recipe_is_named(tmp_path):
    (tmp_path / "r.toml").write_text("learning_rate = 1")
    with pytest.raises(ScanfitError, match="learning_rate"):
        read_recipe(str(tmp_path / "r.toml"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium")
def test_the_report_opens_in_a_browser_with_every_picture(run, tmp_path):
    page = run.report.read_text()
    assert not re.search(r'(src|href)="(?!data:)', page)
    probe = "<body onload='document.title=[...document.images].map(i => i.naturalWidth > 0)'>"
    (tmp_path / "page.html").write_text(
        page.replace("default-src 'none';", "").replace("<body>", probe)
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={tmp_path}",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [
        "--dump-dom",
        f"--screenshot={tmp_path / 'page.png'}",
    ]
    shown = subprocess.run(
        ["chromium", *flags, tmp_path / "page.html"], capture_output=True, text=True, timeout=90
    )
    assert re.search(r"<title>true(,true){5,}</title>", shown.stdout)
    assert f"AUC of {run.metrics['test']['auc']['value']:.3f}" in shown.stdout
    assert Image.open(tmp_path / "page.png").convert("L").getextrema()[0] < 100
