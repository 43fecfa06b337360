import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import made
import pytest
from PIL import Image
from typer.testing import CliRunner

import scanfit
from scanfit import ScanfitError
from scanfit.cli.commands import app
from scanfit.io.layouts.arrays import catalogue
from scanfit.recipe.named import read_recipe
from scanfit.recipe.options import TrainOptions, checked, parse_options
from scanfit.recipe.recipe import Recipe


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
    shown = made.cli("check", pictures).stdout
    size = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) / 1e6
    assert size > 0.1 and f"Cache: {tmp_path / 'scanfit'}, {size:.1f} MB" in shown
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


def test_an_option_is_an_attribute_or_a_change_of_the_recipe():
    given = {"lr": "1e-3", "task": "Regress", "positive": "2, 3", "seed": None, "model": print}
    options = parse_options(given, TrainOptions)
    assert (options.changes, options.module) == ({"lr": 0.001, "model": "custom"}, print)
    assert (options.task, options.layout["positive"]) == ("regress", ("2", "3"))
    assert (options.seed, options.test_fraction, options.report_images) == (0, 0.2, True)
    without_default = TrainOptions.__annotations__.keys() - vars(options).keys()
    assert without_default <= Recipe.__annotations__.keys()
    with pytest.raises(ScanfitError, match="--device is 'gpu', but must be auto or cpu or"):
        parse_options({"device": "gpu"}, TrainOptions)
    with pytest.raises(TypeError, match="no option `prune`"):
        parse_options({"prune": True}, TrainOptions)


@pytest.mark.parametrize(
    ("words", "keywords"),
    [
        ("predict RUN DATA --precision fp32", {"precision": "fp32"}),
        ("explain RUN DATA --device cpu --class a", {"device": "cpu", "class_": "a"}),
        (
            "evaluate RUN DATA --masks a --masks b --no-report-images",
            {"masks": ["a", "b"], "report_images": False},
        ),
    ],
)
def test_a_command_passes_on_the_options_that_were_given(words, keywords, monkeypatch):
    seen = {}
    monkeypatch.setitem(vars(scanfit), words.split()[0], lambda *_, **given: seen.update(given))
    assert CliRunner().invoke(app, f"{words} --out OUT").exit_code == 0
    assert seen == keywords | {"out": Path("OUT")}


def test_the_errors_with_details_are_in_the_package():
    from scanfit.io.layouts.choices import Ambiguous
    from scanfit.pipeline.stream import InputsFailed

    assert (scanfit.Ambiguous, scanfit.InputsFailed) == (Ambiguous, InputsFailed)


def test_the_table_of_medmnist_sets_equals_that_of_the_package():
    from medmnist.info import INFO

    needed = ("task", "n_channels", "label", "url", "MD5")
    assert catalogue() == {
        name: {key: fact for key, fact in info.items() if key.startswith(needed)}
        for name, info in INFO.items()
    }


def test_every_imported_package_is_a_dependency():
    root = Path(__file__).parents[1]
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + project["optional-dependencies"]["onnx"]
    listed = {line.split(">")[0] for line in lines}
    source = "\n".join(path.read_text() for path in (root / "src").rglob("*.py"))
    imported = set(re.findall(r"^ *(?:from (?=\S+ import )|import )(\w+)", source, re.MULTILINE))
    providers = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"scanfit"}:
        assert listed & {name.lower().replace("_", "-") for name in providers[module]}, module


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
