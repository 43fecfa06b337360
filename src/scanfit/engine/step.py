"""One step of training. On a GPU it is recorded once as a CUDA graph, and then replayed."""

import warnings
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from scanfit import ranks
from scanfit.device import Device
from scanfit.recipe.recipe import Recipe

Loss = Callable[[Tensor, Tensor], Tensor]


class Step:
    """Forward, backward and the update. `losses` sums the losses without leaving the device."""

    def __init__(
        self, network: nn.Module, loss: Loss, optimisers: list[Optimizer], device: Device
    ) -> None:
        self.network, self.loss, self.optimisers, self.device = network, loss, optimisers, device
        self.losses = torch.zeros((), device=device.torch)

    def __call__(self, inputs: Tensor, targets: Tensor, rate: float) -> None:
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
        self._run(inputs, targets)

    def _run(self, inputs: Tensor, targets: Tensor) -> None:
        with self.device.precision():
            outputs = self.network(inputs)
        loss = self.loss(outputs, targets)
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.step()
            optimiser.zero_grad()
        self.losses += loss.detach()


class RecordedStep(Step):
    """Python launches kernels more slowly than a GPU runs them; a graph is one launch.

    A batch of a new shape runs twice as it is, to warm up and to be watched, and is then recorded.
    A network that waits for the GPU can't be recorded, and one that fills its memory needn't be.
    """

    def __init__(
        self, network: nn.Module, loss: Loss, optimisers: list[Optimizer], device: Device
    ) -> None:
        super().__init__(network, loss, optimisers, device)
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}
        self._rate, self._stream = torch.zeros((), device=device.torch), torch.cuda.Stream()
        self._pool, self._recordable = torch.cuda.graph_pool_handle(), True
        self._seen: Counter[torch.Size] = Counter()
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = self._rate

    def __call__(self, inputs: Tensor, targets: Tensor, rate: float) -> None:
        self._rate.fill_(rate)
        self._seen[shape := inputs.shape] += 1
        if self._recordable and self._seen[shape] == 3:
            self._record(inputs.clone(), targets.clone())
        if shape in self.graphs:
            graph, own_inputs, own_targets = self.graphs[shape]
            own_inputs.copy_(inputs)
            own_targets.copy_(targets)
            graph.replay()
            return
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):  # the one that records must be the one warmed up
            (self._watch if self._seen[shape] == 2 else self._run)(inputs, targets)
        torch.cuda.current_stream().wait_stream(self._stream)

    def _watch(self, inputs: Tensor, targets: Tensor) -> None:
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                self._run(inputs, targets)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits = any("called a synchronizing" in str(warning.message) for warning in caught)
        scratch = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        self._recordable &= not waits and scratch < torch.cuda.mem_get_info()[0]

    def _record(self, inputs: Tensor, targets: Tensor) -> None:
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["capturable"] = True
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            self._run(inputs, targets)
        for optimiser in self.optimisers:  # which would warn of any step outside a graph
            optimiser.param_groups[0]["capturable"] = False
        self.graphs[inputs.shape] = graph, inputs, targets


def make_step(
    network: nn.Module, loss: Loss, optimisers: list[Optimizer], recipe: Recipe, device: Device
) -> Step:
    """A user's own module is never recorded: a replay would repeat its Python's first choices."""
    if ranks.count() > 1:
        return Step(nn.parallel.DistributedDataParallel(network), loss, optimisers, device)
    recorded = device.torch.type == "cuda" and recipe.model != "custom"
    return (RecordedStep if recorded else Step)(network, loss, optimisers, device)
