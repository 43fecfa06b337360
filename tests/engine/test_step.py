"""Recorded steps against plain ones: on a GPU if there is one, and else on a stand-in for it."""

import copy

import fake_cuda
import made
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import _get_current_dispatch_mode

import scanfit
from scanfit.device import pick_device
from scanfit.engine.optimisers import Muon, make_optimisers
from scanfit.engine.step import RecordedStep, Step
from scanfit.recipe.recipe import Recipe


@pytest.fixture(autouse=True)
def _graphs(monkeypatch):
    if not torch.cuda.is_available():
        fake_cuda.install(monkeypatch)


class Waits(nn.Module):
    def forward(self, x):
        return x if x[0, 0, 0, 0] > 0 else -x


class Keeps(nn.Module):
    """Takes a tensor from beside its input. A replay would go on reading the recorded one."""

    def forward(self, x):
        return x * Keeps.factor


def trained(kind, network, optimiser):
    """Twelve steps, with a falling rate and batches of two sizes."""
    device, network = pick_device(precision="fp32"), copy.deepcopy(network)
    recipe = Recipe(optimizer=optimiser, weight_decay=0.1)
    optimisers = make_optimisers(device.place(network), recipe)
    step = kind(network, nn.functional.mse_loss, optimisers, device)
    for number in range(12):
        device.seed(number)
        inputs = torch.randn(4 if number % 3 else 6, 8, 6, 6, device=device.torch)
        Keeps.factor = torch.randn(6, device=device.torch)
        step(inputs, inputs.flip(1), 0.01 / (1 + number))
    return step, network.state_dict()


@pytest.mark.parametrize("optimiser", ["sgd", "adam", "adamw", "muon"])
@pytest.mark.parametrize(("layer", "graphs"), [(nn.Dropout(0.3), 2), (Waits(), 0)])
def test_recorded_steps_end_where_plain_ones_do(optimiser, layer, graphs):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), layer)
    (plain, expected), (recorded, found) = (
        trained(kind, network, optimiser) for kind in (Step, RecordedStep)
    )
    assert len(recorded.graphs) == graphs
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(recorded.losses, plain.losses, atol=0, rtol=1e-4)


def fail(*_):
    raise RuntimeError("CUDA error: operation not permitted when stream is capturing\nDetails")


@pytest.mark.parametrize("fault", ["differs", "recording", "replay"])
def test_a_bad_graph_is_dropped_and_leaves_no_trace(fault, monkeypatch, capsys):
    if torch.cuda.is_available() and fault != "differs":
        pytest.skip("only the stand-in can be made to fail")
    last = Keeps() if fault == "differs" else nn.Dropout(0.3)
    network = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), last)
    _, expected = trained(Step, network, "muon")
    if fault == "recording":  # after the gradients and the first optimiser's step
        step = Muon.step
        recording = lambda: isinstance(_get_current_dispatch_mode(), fake_cuda.Graph)  # noqa: E731
        monkeypatch.setattr(Muon, "step", lambda self: fail() if recording() else step(self))
    elif fault == "replay":
        replay = fake_cuda.Graph.replay
        monkeypatch.setattr(fake_cuda.Graph, "replay", lambda self: fail(replay(self)))
    recorded, found = trained(RecordedStep, network, "muon")
    assert not recorded.graphs
    assert capsys.readouterr().err.count("can't be replayed") == 1
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("job", ["classes", "masks", "rubik", "masked"])
def test_every_task_is_recorded_and_learns_the_same(job, pictures, volumes, tmp_path, monkeypatch):
    steps, losses = [], []
    for kind in (Step, RecordedStep):

        def make_step(network, loss, optimisers, recipe, device, kind=kind):
            steps.append(kind(network, loss, optimisers, device))
            return steps[-1]

        monkeypatch.setattr("scanfit.engine.loop.make_step", make_step)
        options = made.QUICK | {"out": tmp_path / kind.__name__, "precision": "fp32", "lr": 1e-3}
        if job in ("classes", "masks"):
            run = scanfit.train(
                pictures if job == "classes" else volumes, **options | {"epochs": 2}
            )
        else:
            run = scanfit.pretrain(volumes, method=job, batch_size=2, **options)
        losses.append(scanfit.files.read_csv(run.folder / "history.csv")["train_loss"].tolist())
    assert steps[1].graphs
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
