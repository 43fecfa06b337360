"""Run alone or under torchrun: one step of plain gradient descent, without batch norm."""

import os
import sys
from pathlib import Path

import numpy as np
import torch

from scanfit import ranks
from scanfit.device import pick_device
from scanfit.engine.batches import Batches
from scanfit.engine.loop import Job, fit
from scanfit.recipe.recipe import Recipe


class Regress:
    def batch(self, rows, rng, training):
        return inputs[rows].to(device.torch), targets[rows].to(device.torch)

    def loss(self, outputs, targets):
        return (outputs - targets).square().mean()

    def tally(self, outputs, targets):
        return targets

    def scores(self, tallies, rows):
        return {"sum": float(tallies.sum())}


torch.manual_seed(0)
inputs, targets, network = torch.randn(27, 5), torch.arange(27.0)[:, None], torch.nn.Linear(5, 1)
if sys.argv[2] == "cuda" and torch.cuda.device_count() == 1:  # NCCL refuses to share a GPU
    os.environ["LOCAL_RANK"] = "0"
    torch.distributed.init_process_group("gloo")
device, folder = pick_device(sys.argv[2], "fp32"), Path(sys.argv[1])
recipe = Recipe(optimizer="sgd", lr=1.0, epochs=1, schedule="constant")
job = Job("", recipe, Batches(np.arange(8), 8, 0), np.arange(8, 27), folder / "checkpoint")
with ranks.joined(device.torch):
    state = fit(network, Regress(), job, device)
    if ranks.rank() == 0:
        np.savez(
            folder / "result", weight=network.weight.detach().cpu(), sum=state.history[0]["val_sum"]
        )
