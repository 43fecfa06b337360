"""Where to compute, and in what precision."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from scanfit.errors import ScanfitError
from scanfit.kernels import RightKernels

Network = TypeVar("Network", bound=nn.Module)

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass(frozen=True)
class Device:
    """With `bf16`, networks compute in bfloat16; weights, heads and losses stay in fp32."""

    torch: torch.device
    bf16: bool

    @property
    def is_cpu(self) -> bool:
        return self.torch.type == "cpu"

    def __str__(self) -> str:
        name = f"CPU, {torch.get_num_threads()} threads" if self.is_cpu else self.torch.type
        if self.torch.type == "cuda":
            name = torch.cuda.get_device_name(self.torch)
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"

    @contextmanager
    def precision(self) -> Iterator[None]:
        guarded = self.is_cpu and torch.is_grad_enabled()
        mixed = torch.autocast(self.torch.type, torch.bfloat16) if self.bf16 else nullcontext()
        with mixed, RightKernels() if guarded else nullcontext():
            yield

    def place(self, network: Network) -> Network:
        network.to(self.torch)
        if self.torch.type != "mps":  # whose backward pass fails on channels-last tensors
            for parameter in network.parameters():
                parameter.data = channels_last(parameter.data)
        return network

    def tensor(self, array: np.ndarray) -> Tensor:
        """A copy that doesn't wait for the GPU."""
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if self.torch.type == "cuda":
            return tensor.pin_memory().to(self.torch, non_blocking=True)
        return tensor.to(self.torch)

    def holds(self, size: int) -> bool:
        """Whether data of `size` bytes should stay on the GPU."""
        return self.torch.type == "cuda" and size < 0.4 * torch.cuda.mem_get_info(self.torch)[0]

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.torch.type == "cuda":
            torch.cuda.manual_seed(seed)


def pick_device(name: str = "auto", precision: str = "auto") -> Device:
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    kind = next(kind for kind in available if available[kind]) if name == "auto" else name
    if not available[kind]:
        raise ScanfitError(f"--device {name}: PyTorch finds no such device. Use --device cpu.")
    _reuse_freed_memory()
    if kind == "cuda":
        index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
        if index >= (count := torch.cuda.device_count()):
            raise ScanfitError(
                f"There are more processes than GPUs. Give torchrun --nproc-per-node {count}."
            )
        torch.cuda.set_device(index)
        torch.backends.cudnn.allow_tf32 = precision != "fp32"
        bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return Device(torch.device(kind, index), bf16 and precision == "auto")
    return Device(torch.device(kind), kind == "cpu" and precision == "auto" and _cpu_has_bf16())


@contextmanager
def out_of_memory_explained(advice: str = "Free some, or try --device cpu.") -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        on_cpu = "can't allocate memory" in str(error)
        if not (on_cpu or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise ScanfitError(f"Memory ran out, and the work is unfinished. {advice}") from error


def _cpu_has_bf16() -> bool:
    """Emulated bf16 is many times slower than fp32. oneDNN may also have been held to less."""
    return bool(
        torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


@cache
def _reuse_freed_memory() -> None:
    """glibc returns large blocks to the kernel, and every step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 27)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)


def channels_last(tensor: Tensor) -> Tensor:
    if tensor.ndim not in _CHANNELS_LAST or tensor.is_mps or torch.compiler.is_exporting():
        return tensor
    return tensor.to(memory_format=_CHANNELS_LAST[tensor.ndim])


def in_fp32(module: nn.Module, inputs: Tensor) -> Tensor:
    """For heads: bf16 has too few digits for logits."""
    if inputs.is_meta or not torch.is_autocast_enabled(inputs.device.type):
        return module(inputs)
    with torch.autocast(inputs.device.type, enabled=False):
        return module(inputs.float())
