"""One step of training. On a GPU it is recorded once as a CUDA graph, and then replayed."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from scanfit import ranks
from scanfit.device import Device
from scanfit.progress import warn
from scanfit.recipe.recipe import Recipe

Loss = Callable[[Tensor, Tensor], Tensor]

#: A replay may miss a plain step's change by this share of it, as a GPU adds in no fixed order.
_TOLERANCE = 0.1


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
    The next runs both ways, and the graph is kept only if they agree.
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
        if shape in self.graphs:
            (self._compare if self._seen[shape] == 3 else self._replay)(inputs, targets)
            return
        watched = self._recordable and self._seen[shape] == 2
        self._aside(self._watch if watched else self._run, inputs, targets)
        if watched and self._recordable:
            self._record(inputs.clone(), targets.clone())

    def _aside(self, run: Callable[[Tensor, Tensor], None], *batch: Tensor) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):  # the one that records must be the one warmed up
            run(*batch)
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
        """Recording runs no kernel. A failure leaves PyTorch on the wrong stream and, in older
        releases, with a generator that refuses to draw."""
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["capturable"] = True
        try:
            graph = torch.cuda.CUDAGraph()
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, self._pool, self._stream, "thread_local"),
            ):
                self._run(inputs, targets)
            self.graphs[inputs.shape] = graph, inputs, targets
        except RuntimeError as error:
            self._give_up(error)
            generator = torch.cuda.default_generators[self.device.torch.index or 0]
            generator.graphsafe_set_state(generator.clone_state())
        for optimiser in self.optimisers:  # which would warn of any step outside a graph
            optimiser.param_groups[0]["capturable"] = False
            optimiser.zero_grad()

    def _replay(self, inputs: Tensor, targets: Tensor) -> None:
        graph, own_inputs, own_targets = self.graphs[inputs.shape]
        own_inputs.copy_(inputs)
        own_targets.copy_(targets)
        graph.replay()

    def _compare(self, inputs: Tensor, targets: Tensor) -> None:
        """The replay is undone, and the plain step counts."""
        before, cards = self._copies(), [] if self.device.is_cpu else [self.device.torch]
        try:
            with torch.random.fork_rng(cards):
                self._replay(inputs, targets)
            replayed = self._copies()
        except RuntimeError as error:
            self._give_up(error)
        for tensor, earlier in zip(chain(*self._state()), chain(*before), strict=True):
            tensor.detach().copy_(earlier)
        self._aside(self._run, inputs, targets)
        if self.graphs and not all(map(_agree, before, self._copies(), replayed)):
            self._give_up("it differs from a plain step")

    def _state(self) -> list[list[Tensor]]:
        """All that a step changes, in kinds that each have their own scale."""
        kinds: dict[object, list[Tensor]] = defaultdict(list)
        kinds["losses"], kinds["weights"] = [self.losses], list(self.network.parameters())
        for buffer in self.network.buffers():
            kinds[buffer.dtype].append(buffer)
        for optimiser in self.optimisers:
            for name, value in chain(*(state.items() for state in optimiser.state.values())):
                kinds[name].append(value)
        return list(kinds.values())

    def _copies(self) -> list[list[Tensor]]:
        return [[t.detach().to("cpu", copy=True) for t in kind] for kind in self._state()]

    def _give_up(self, reason: object) -> None:
        self._recordable = False
        self.graphs.clear()
        cause = str(reason).strip().partition("\n")[0]
        warn(f"The step can't be replayed as a CUDA graph ({cause}). Training goes on more slowly.")


def _agree(before: list[Tensor], plain: list[Tensor], replayed: list[Tensor]) -> bool:
    def distance(others: list[Tensor]) -> float:
        return math.hypot(*(a.float().dist(b.float()) for a, b in zip(plain, others, strict=True)))

    return distance(replayed) <= _TOLERANCE * distance(before)


def make_step(
    network: nn.Module, loss: Loss, optimisers: list[Optimizer], recipe: Recipe, device: Device
) -> Step:
    """A user's own module is never recorded: a replay would repeat its Python's first choices."""
    if ranks.count() > 1:
        return Step(nn.parallel.DistributedDataParallel(network), loss, optimisers, device)
    recorded = device.torch.type == "cuda" and recipe.model != "custom"
    return (RecordedStep if recorded else Step)(network, loss, optimisers, device)
