"""All that a training needs to go on where it stopped, in one file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.optim import Optimizer

from scanfit.errors import ScanfitError
from scanfit.model.folder import save_tensors


@dataclass
class State:
    """`progress` runs from 0 to 1. The losses are those since the last row of the history."""

    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    loss_sum: float = 0.0
    loss_steps: int = 0
    best: float | None = None
    history: list[dict[str, float]] = field(default_factory=list)


@dataclass
class Checkpoint:
    path: Path
    network: nn.Module
    optimisers: list[Optimizer]
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def save(self, state: State) -> None:
        tensors = self.network.state_dict(prefix="network/")
        tensors |= {f"best/{name}": tensor for name, tensor in self.best_weights.items()}
        for index, (optimiser, parameter) in enumerate(self._parameters()):
            for name, value in optimiser.state.get(parameter, {}).items():
                tensors[f"optimiser/{index}/{name}"] = value
        save_tensors(self.path, tensors, {"state": json.dumps(asdict(state))})

    def restore(self) -> State:
        if not self.path.exists():
            return State()
        parts: dict[str, dict[str, Tensor]] = {"network": {}, "best": {}, "optimiser": {}}
        try:
            with safe_open(self.path, "pt") as file:
                state = State(**json.loads(file.metadata()["state"]))
                for key in file.keys():  # noqa: SIM118
                    part, _, name = key.partition("/")
                    parts[part][name] = file.get_tensor(key).clone()
        except SafetensorError as error:
            raise ScanfitError(f"{self.path} is damaged. Delete it and resume again.") from error
        self.network.load_state_dict(parts["network"])
        self.best_weights, owners = parts["best"], self._parameters()
        for key, value in parts["optimiser"].items():
            index, name = key.split("/")
            optimiser, parameter = owners[int(index)]
            # Fused optimisers assume that their state is laid out in memory as its parameter is.
            like = value.to(parameter.device) if name == "step" else torch.empty_like(parameter)
            optimiser.state[parameter][name] = like.copy_(value)
        return state

    def _parameters(self) -> list[tuple[Optimizer, Tensor]]:
        return [(each, p) for each in self.optimisers for p in each.param_groups[0]["params"]]
