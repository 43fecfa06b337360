"""A network's layers, with output shapes, parameters and multiply-adds."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    shape: tuple[int, ...]
    parameters: int
    multiply_adds: int


@dataclass(frozen=True)
class Summary:
    model: str
    input_shape: tuple[int, ...]
    layers: list[Layer]
    parameters: int
    multiply_adds: int

    def __str__(self) -> str:
        def row(name: str, kind: str, shape: tuple[int, ...], *counts: int) -> list[str]:
            return [name, kind, "×".join(map(str, shape)), *(f"{count:,}" for count in counts)]

        rows = [
            ["Layer", "Kind", "Output", "Parameters", "Multiply-adds"],
            ["input", self.model, "×".join(map(str, self.input_shape)), "", ""],
            *(row(n.name, n.kind, n.shape, n.parameters, n.multiply_adds) for n in self.layers),
            row("Total", "", (), self.parameters, self.multiply_adds),
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(f"{c:{side}{w}}" for c, side, w in zip(cells, "<<<>>", widths, strict=True))
            for cells in rows
        )


def summarise_layers(network: nn.Module, name: str, input_shape: tuple[int, ...]) -> Summary:
    """Runs on the meta device, so it computes nothing. A row counts only its module's own work."""
    layers: list[Layer] = []
    counter = FlopCounterMode(display=False)
    names = {module: path for path, module in network.named_modules()}
    entered: list[tuple[int, int]] = []

    def before(*_: Any) -> None:
        entered.append((counter.get_total_flops(), len(layers)))

    def after(module: nn.Module, _: Any, output: Any) -> None:
        flops, first_child = entered.pop()
        work = (counter.get_total_flops() - flops) // 2
        work -= sum(layer.multiply_adds for layer in layers[first_child:])
        own = sum(parameter.numel() for parameter in module.parameters(recurse=False))
        is_leaf = first_child == len(layers) and not isinstance(module, nn.Identity | nn.Dropout)
        if own or work or is_leaf:
            shape = tuple(output.shape[1:]) if isinstance(output, Tensor) else ()
            layers.append(Layer(names[module], type(module).__name__, shape, own, work))

    for module in names:
        module.register_forward_pre_hook(before)
        module.register_forward_hook(after)
    with counter, torch.no_grad():
        network.to("meta").eval()(torch.zeros(1, *input_shape, device="meta"))
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return Summary(name, input_shape, layers, parameters, counter.get_total_flops() // 2)
