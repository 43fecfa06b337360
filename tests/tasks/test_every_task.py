"""What must hold for every task. A new task adds a line to `DATA`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import made
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import scanfit
from scanfit.engine.checkpoint import Checkpoint
from scanfit.report.content import Content
from scanfit.report.page import render
from scanfit.tasks import TASKS

PICTURES = np.stack([made.picture(n, n % 2) for n in range(48)])
SQUARES = (PICTURES > 160).astype(np.uint8)
VOLUMES = np.stack([made.volume(n, (12, 18, 12))[0] for n in range(48)])
SIZES = np.random.default_rng(0).normal(-5, 20, 48)
DATA = {
    "classify": (PICTURES, np.arange(48) % 2),
    "classify findings": (PICTURES, np.arange(48)[:, None] % [2, 3] == 0),
    "segment": (PICTURES, SQUARES),
    "regress": (PICTURES, SIZES),
    "regress volumes": (VOLUMES, SIZES),
}
OPTIONS = {"init": "none", "epochs": 2, "precision": "fp32", "batch_size": 16}


@pytest.fixture(scope="module", params=DATA)
def trained(request, tmp_path_factory):
    data, folder = DATA[request.param], tmp_path_factory.mktemp("task")
    run = scanfit.train(data, out=folder / "first", **OPTIONS)
    model = scanfit.load(shutil.copytree(run, folder / "moved"), precision="fp32")
    assert model.task.name == request.param.split()[0]
    return SimpleNamespace(data=data, run=run, model=model, headline=model.task.report.main[0])


def test_every_task_is_tried():
    assert {name.split()[0] for name in DATA} == set(TASKS)


def test_a_resumed_run_ends_where_an_unbroken_one_does(trained, tmp_path, monkeypatch):
    save = Checkpoint.save

    def stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", stop)
        scanfit.train(trained.data, out=tmp_path, **OPTIONS)
    again = scanfit.train(trained.data, out=tmp_path, resume=True, report_images=False, **OPTIONS)
    one, other = (run.folder / "model.safetensors" for run in (trained.run, again))
    assert one.read_bytes() == other.read_bytes()


def test_a_moved_run_predicts_what_it_did(trained):
    before = trained.run.predictions
    rows = before["image"].astype(int)
    after = trained.model.predict(trained.data[0][rows])
    if isinstance(after, list):
        masks, truth = np.array(after), trained.data[1][rows]
        dice = 2 * (masks & truth).sum(axis=(1, 2)) / (masks + truth).sum(axis=(1, 2))
        np.testing.assert_allclose(before["dice_1"], dice)
    else:
        columns = list(after.columns[1:])
        pd.testing.assert_frame_equal(after[columns], before[columns], atol=1e-4)


def test_evaluate_knows_what_was_seen_and_compare_finds_no_difference(trained, tmp_path):
    found = scanfit.evaluate(trained.run, trained.data, out=tmp_path, precision="fp32")
    ours, theirs = found.metrics, trained.run.metrics
    assert (ours["test"]["cases"], ours["test_all"]["cases"]) == (theirs["test"]["cases"], 48)
    assert ours["test"][trained.headline] == pytest.approx(theirs["test"][trained.headline])
    assert all(ours.get(key) == theirs.get(key) for key in ("task", "threshold", "interval"))
    table = scanfit.compare(trained.run, found).set_index("metric")
    assert table["first"][trained.headline] == pytest.approx(
        ours["test"][trained.headline]["value"]
    )
    assert table["difference"].abs().max() < 1e-3


def test_the_exported_graph_gives_the_models_answers(trained, tmp_path):
    images, path = trained.data[0][:3], scanfit.export(trained.run, out=tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(path)
    outputs = session.run(None, {"image": images[:, None].astype("f4")})
    if isinstance(ours := trained.model.predict(images), list):
        assert (outputs[-1] == ours).mean() > 0.999
    else:
        numbers = ours.filter(regex="^(p_.*|prediction|low|high)$").select_dtypes(float)
        floats = np.column_stack([part for part in outputs if part.dtype != bool])
        np.testing.assert_allclose(floats, numbers, atol=2e-3)
    card = path.with_suffix(".card.md").read_text()
    assert all(f"`{output.name}`" in card for output in session.get_outputs())


def test_predict_and_explain_write_their_files(trained, tmp_path):
    images = trained.data[0][:2]
    assert len(scanfit.predict(trained.model, images, out=tmp_path / "out.csv")) == 2
    assert (tmp_path / "out.csv").exists()
    assert len(scanfit.explain(trained.model, images, out=tmp_path / "maps")) == 2
    assert len(list(tmp_path.glob("maps/*.png"))) == 2


@pytest.mark.parametrize("name", TASKS)
def test_folds_predict_each_case_once_and_a_useless_model_is_called_so(name, tmp_path):
    """The images say nothing of their labels."""
    images, labels = DATA[name]
    noise = np.stack([made.picture(100 + n) for n in range(len(images))])
    options = OPTIONS | {"epochs": 1, "lr": 1e-9, "report_images": False}
    run = scanfit.train((noise, labels), out=tmp_path, folds=2, test_fraction=0, **options)
    assert sorted(run.predictions["image"].astype(int)) == list(range(48))
    assert re.match(
        r"This model.* (no|not shown to be) better than", sentence := run.metrics["trivial"]
    )
    assert repr(run).startswith(sentence)
    page = run.report.read_text().replace("&#39;", "'")
    assert page.index(sentence) < page.index("the model has")


def test_a_good_model_is_not_called_useless(run, mask_run):
    assert "trivial" not in run.metrics | mask_run.metrics


def test_the_leaderboard_is_shown(run, pictures, tmp_path):
    tried = {"metric": "auc", "cases": 14, "seconds": 2.04}
    board = [
        tried | {"candidate": "small <net>", "score": 0.9126, "weight": 1.0},
        tried | {"candidate": "large", "score": None, "weight": 0.0},
    ]
    metrics = run.metrics | {"leaderboard": board}
    scanfit.files.write_json(tmp_path / "metrics.json", metrics)
    printed = [line.split() for line in repr(type(run)(tmp_path)).splitlines()]
    assert ["small", "<net>", "auc", "0.913", "14", "2.0", "1.00"] in printed
    assert ["large", "none", "14", "2.0", "0.00"] in printed
    stored = scanfit.files.read_json(run.folder / "run.json") | {"plan": ["images", "one", "two"]}
    metrics = {"leaderboard": board}
    page = render(
        Content(scanfit.load(run).task.report, metrics, scanfit.check(pictures), stored, [])
    )
    assert re.search("small &lt;net&gt;</th><td[^>]*>AUC 0.913", page)
    assert "It averages these members: one; two." in page


def test_nothing_outside_tasks_asks_which_task_it_is():
    """The layouts may ask whether labels or masks are wanted, and a network has its own role."""
    asks = re.compile(
        r"(target|outcomes|task)\.kind\b|task\W+kind\W+ (==|!=|in) |task\.name (==|!=|in) "
        r"|[\"'](binary|mask|number|regress)[\"'] *[=!]=|[=!]= *[\"'](binary|regress)[\"']"
        r"|scanfit\.tasks\.(" + "|".join(TASKS) + r")\b|(Class|Mask|Number)Outcomes\)"
    )
    source = Path(scanfit.__file__).parent
    found = [
        f"{path.relative_to(source)}: {line.strip()}"
        for path in source.rglob("*.*")
        if path.suffix in (".py", ".html", ".md") and source / "tasks" not in path.parents
        for line in path.read_text("utf-8").splitlines()
        if asks.search(line)
    ]
    assert not found


def test_the_tasks_that_check_uses_import_no_torch():
    code = "import sys, scanfit.tasks as t; [*map(t.task_named, t.TASKS)]; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "scanfit.tasks.regress" in modules and "torch" not in modules
