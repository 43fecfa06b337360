"""Apple's GPU on a CPU: notes the kernels that run, and refuses what MPS is known to refuse."""

import re
from pathlib import Path

import numpy as np
import torch
import torchgen
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from scanfit.device import Device
from scanfit.engine import loop
from scanfit.model.member import Member

#: PyTorch chooses these by the device, and takes others on MPS.
_CPU_CHOICES = re.compile(r"mkldnn|_for_cpu")
_EVERYWHERE = re.compile(r"\bMPS\b|Composite(Ex|Im)plicitAutograd(NonFunctional)?\b")


class Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        name = kernel.name()
        result = kernel(*args, **kwargs or {})
        tensors = [t for t in tree_leaves((args, result)) if isinstance(t, torch.Tensor) and t.ndim]
        assert all(t.dtype != torch.float64 for t in tensors), f"MPS has no float64: {name}"
        if name == "aten::grid_sampler_3d":
            assert args[2] == 0 and args[1].is_contiguous(), "only bilinear, on a plain grid"
        if name == "aten::_adaptive_avg_pool2d":
            assert not any(a % b for a, b in zip(args[0].shape[-2:], args[1], strict=True))
        if kernel.namespace == "aten" and not _CPU_CHOICES.search(name):
            self.names.add(name.removeprefix("aten::"))
        return result

    def missing(self):
        """Those that the installed PyTorch's own table of kernels doesn't give to MPS."""
        table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
        text = re.sub(r"#.*", "", table.read_text("utf-8"))
        entries = {entry.partition("(")[0]: entry for entry in text.split("- func: ")}

        def has(name):
            entry = entries.get(name, "")
            if _EVERYWHERE.search(entry):
                return True
            delegate = re.search(r"structured_delegate: (\S+)", entry)
            if delegate:
                return has(delegate[1])
            return bool(entry) and not re.search(r"dispatch:|ufunc_inner_loop:", entry)

        return sorted(name for name in self.names if not has(name))


def install(monkeypatch):
    """Returns the `Kernels` that watch all training and prediction from now on."""
    kernels, tensor = Kernels(), Device.tensor

    def watched(function):
        def call(*arguments, **options):
            with kernels:
                return function(*arguments, **options)

        return call

    def fit(network, task, *rest):
        """Scores are computed on the CPU."""
        object.__setattr__(task, "scores", _disable_current_modes()(task.scores))
        return watched(loop.fit)(network, task, *rest)

    def moved(device, array):
        assert array.dtype != np.float64, "MPS has no float64"
        return tensor(device, array)

    monkeypatch.setattr(torch.Tensor, "is_mps", True, raising=False)
    monkeypatch.setattr(Device, "tensor", moved)
    monkeypatch.setattr(Member, "plain", watched(Member.plain))
    monkeypatch.setattr("scanfit.learners.network.fit", fit)
    return kernels
