"""From a folder of medical images to a model that its maker can defend.

Each function is imported on first use, so `import scanfit` doesn't wait for PyTorch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from scanfit.errors import ScanfitError

# OpenMP's threads spin while they wait for each other. Beside a busy program, the default of
# 300,000 turns makes training up to ten times slower. It is read when PyTorch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "500")
# What Apple's GPU lacks for a user's own network then runs on the CPU. It too is read at import.
os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")

if TYPE_CHECKING:
    from scanfit.io.layouts.choices import Ambiguous
    from scanfit.pipeline.stream import InputsFailed
    from scanfit.workflows.check import check
    from scanfit.workflows.compare import compare
    from scanfit.workflows.demo import demo
    from scanfit.workflows.download import download
    from scanfit.workflows.evaluate import evaluate
    from scanfit.workflows.explain import explain
    from scanfit.workflows.export import export
    from scanfit.workflows.generate import generate
    from scanfit.workflows.load import load
    from scanfit.workflows.predict import predict
    from scanfit.workflows.pretrain import pretrain
    from scanfit.workflows.search import search
    from scanfit.workflows.suggest import suggest
    from scanfit.workflows.summary import summary
    from scanfit.workflows.train import train

__all__ = [
    "Ambiguous",
    "InputsFailed",
    "ScanfitError",
    "check",
    "compare",
    "demo",
    "download",
    "evaluate",
    "explain",
    "export",
    "generate",
    "load",
    "predict",
    "pretrain",
    "search",
    "suggest",
    "summary",
    "train",
]
_ERRORS = {"Ambiguous": "io.layouts.choices", "InputsFailed": "pipeline.stream"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("scanfit")
    if name not in __all__:
        raise AttributeError(f"module 'scanfit' has no attribute {name!r}")
    return getattr(import_module("scanfit." + _ERRORS.get(name, f"workflows.{name}")), name)


def __dir__() -> list[str]:
    return __all__
