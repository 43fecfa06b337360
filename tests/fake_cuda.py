"""CUDA graphs on a CPU. As with real ones, a replay repeats the recorded kernels on the recorded
memory with the recorded numbers, and runs none of the Python around them."""

import warnings
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_WAITING = ("aten::_local_scalar_dense", "aten::nonzero", "aten::masked_select", "aten::lift_fresh")


class Graph(TorchDispatchMode):
    """Recording has to run the kernels here, so what they did is undone afterwards."""

    def __init__(self):
        super().__init__()
        self.kernels, self.before, self.own = [], [], set()

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        assert kernel._schema.name not in _WAITING, "a real graph can't be recorded"
        for memory in _memory((args, kwargs)):
            if memory.data_ptr() not in self.own:
                self.own.add(memory.data_ptr())
                self.before.append((memory, memory.clone()))
        result = kernel(*args, **kwargs or {})
        self.own.update(memory.data_ptr() for memory in _memory(result))
        if kernel.namespace == "aten":
            self.kernels.append((kernel, args, kwargs or {}, result))
        return result

    def undo(self):
        for memory, earlier in self.before:
            memory.copy_(earlier)

    @torch.no_grad()
    def replay(self):
        for kernel, args, kwargs, result in self.kernels:
            again = kernel(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


def _memory(values):
    return [t.untyped_storage() for t in tree_leaves(values) if isinstance(t, torch.Tensor)]


class _Waits(TorchDispatchMode):
    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        if kernel._schema.name in _WAITING:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return kernel(*args, **kwargs or {})


def install(monkeypatch):
    stream, waits = SimpleNamespace(wait_stream=lambda _: None), _Waits()

    @contextmanager
    def graph(recorded, pool, stream, capture_error_mode):
        try:
            with torch.random.fork_rng([]), recorded:
                yield
        finally:
            recorded.undo()

    def set_sync_debug_mode(mode):
        waits.__enter__() if mode == "warn" else waits.__exit__(None, None, None)

    for name, stand_in in {
        "CUDAGraph": Graph,
        "graph": graph,
        "default_generators": [SimpleNamespace(clone_state=int, graphsafe_set_state=int)],
        "graph_pool_handle": tuple,
        "set_sync_debug_mode": set_sync_debug_mode,
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": nullcontext,
        "memory_reserved": int,
        "memory_allocated": int,
        "mem_get_info": lambda: (1, 1),
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
