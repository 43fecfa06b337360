"""The options of the commands that train: their types, their help, and their one check."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypedDict

from scanfit.errors import ScanfitError


class _Layout(TypedDict, total=False):
    images: Annotated[
        str | list[str], "A pattern for the images, such as */t1.nii.gz. Repeat it for channels."
    ]
    masks: Annotated[
        str | list[str], "A pattern for the masks, such as */seg.nii.gz. Repeat it for structures."
    ]
    modality: Annotated[
        Literal["ct", "mr", "pet", "xray", "other"],
        "The scans to use, where there are several kinds. ct keeps Hounsfield units.",
    ]
    patient: Annotated[str, "The table's column that names the patient."]
    patient_pattern: Annotated[str, "A regular expression whose first group is the patient."]


class _Label(TypedDict, total=False):
    label: Annotated[str, "The table's column to learn, or several 0/1 columns: a,b."]


class _Output(TypedDict, total=False):
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], "Where to compute (auto)."]
    precision: Annotated[Literal["auto", "fp32"], "auto is bf16 where the hardware has it."]
    report_images: Annotated[bool, "Show patients' images in the report."]


class EvaluateOptions(_Layout, _Label, _Output, total=False):
    pass


class DataOptions(_Layout, total=False):
    test_fraction: Annotated[float, "Share kept for testing (0.2); 0 makes no test split."]
    seed: Annotated[int, "Decides the splits and all that is random in training (0)."]


class CheckOptions(DataOptions, _Label, total=False):
    task: Annotated[
        Literal["classify", "regress", "segment"], "What to learn; else as the labels show."
    ]
    positive: Annotated[str | Sequence[str], "The positive class, or several to merge: 2,3,4."]


class RunOptions(DataOptions, _Output, total=False):
    recipe: Annotated[
        str | os.PathLike[str],
        "auto, small-cnn, medmnist-resnet, densenet-tb, vgg16, vgg16-tuned or FILE.toml.",
    ]
    model: Annotated[Any, "Any timm model, or light, vgg3d, resnet3d."]
    init: Annotated[str | os.PathLike[str], "imagenet, none, an earlier run, or a weights file."]
    time: Annotated[str | float, "Upper bound on the whole command: 90s, 5m, 1h."]
    size: Annotated[int, "The side of the network's input, or of a patch."]
    mirror: Annotated[str, "Axes to mirror (x,y,z) or none; else as the data shows to be safe."]
    resume: Annotated[bool, "Continue an interrupted run."]


class _OneFit(TypedDict, total=False):
    epochs: Annotated[int, "Passes over the data. The plan then doesn't depend on the clock."]
    lr: Annotated[float, "Learning rate."]
    batch_size: Annotated[int, "Images per step, over all processes."]


class _Labelled(CheckOptions, RunOptions, total=False):
    threshold: Annotated[str, "youden, f1, eer, prevalence, sens@0.9 or spec@0.7."]
    label_fraction: Annotated[float, "Share of the training and validation labels to use."]


class TrainOptions(_Labelled, _OneFit, total=False):
    upsample: Annotated[Literal["transposed", "dense"], "How the U-Net's decoder upsamples."]
    folds: Annotated[int, "Cross-validate, and combine the folds' models."]
    leave_site_out: Annotated[bool, "Also train without each site, and test on it."]


class PretrainOptions(RunOptions, _OneFit, total=False):
    method: Annotated[
        Literal["masked", "rubik"], "Rubik's Cube+ (default in 3D) or a masked autoencoder."
    ]
    grid: Annotated[str | Sequence[int], "Rubik: cubes along each axis (2,2,2)."]
    permutations: Annotated[int, "Rubik: the number of orders, K (100)."]
    loss_weights: Annotated[str | Sequence[float], "Rubik: order, turn and mask weights (1,1,1)."]


class SearchOptions(_Labelled, total=False):
    lr: Annotated[str | float | Sequence[float], "Learning rates to try: 1e-4,5e-5."]
    batch_size: Annotated[str | int | Sequence[int], "Batch sizes to try: 4,8."]
    epochs: Annotated[str | int | Sequence[int], "Epochs of a cell: one number, or one per rate."]
    prune: Annotated[bool, "Drop weak cells early."]


@dataclass(frozen=True)
class Options:
    """Checked options. `changes` are those that replace values of the recipe."""

    recipe: str = "auto"
    changes: dict[str, Any] = field(default_factory=dict)
    module: Any = None
    time: float = math.inf
    seed: int = 0
    label: str | None = None
    positive: tuple[str, ...] = ()
    task: str | None = None
    images: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()
    patient: str | None = None
    patient_pattern: str | None = None
    test_fraction: float = 0.2
    label_fraction: float = 1.0
    folds: int = 0
    leave_site_out: bool = False
    modality: str | None = None
    mirror: str | None = None
    device: str = "auto"
    precision: str = "auto"
    method: str | None = None
    prune: bool = True
    report_images: bool = True
    resume: bool = False

    @property
    def layout(self) -> dict[str, Any]:
        """Those that say how to read DATA."""
        names = "task label positive images masks modality patient patient_pattern"
        return {name: getattr(self, name) for name in names.split()}


def _such_that(convert: Callable[[Any], Any], holds: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        if not holds(parsed := convert(value)):
            raise ValueError(value)
        return parsed

    return parse


def _several(convert: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    def parse(value: Any) -> tuple[Any, ...]:
        items = value if isinstance(value, list | tuple) else str(value).split(",")
        return tuple(convert(str(item).strip()) for item in items)

    return parse


def _patterns(value: Any) -> tuple[str, ...]:
    return tuple(map(os.fspath, value if isinstance(value, list | tuple) else [value]))


def _one_of(*names: str) -> tuple[Callable[[Any], Any], str]:
    return _such_that(lambda value: str(value).lower(), names.__contains__), " or ".join(names)


def _seconds(value: Any) -> float:
    text = str(value).lower().replace(" ", "")
    parts = re.findall(r"(\d*\.?\d+)(h|min|m|sec|s|$)", text)
    if "".join(number + unit for number, unit in parts) != text:
        raise ValueError(value)
    return sum(float(number) * {"h": 3600, "m": 60}.get(unit[:1], 1) for number, unit in parts)


def _whole(least: int) -> tuple[Callable[[Any], Any], str]:
    return _such_that(lambda v: int(str(v)), lambda n: n >= least), f"a whole number from {least}"


_THRESHOLD = re.compile(r"youden|f1|eer|prevalence|(sens|spec)@(0?\.\d+|1(\.0*)?)")
_CHECKS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "recipe": (os.fspath, "a name or a file"),
    "init": (os.fspath, "imagenet, none, a run or a file"),
    "time": (_such_that(_seconds, lambda s: s > 0), "a duration such as 90s, 5m or 1h"),
    "epochs": _whole(1),
    "batch_size": _whole(1),
    "size": _whole(8),
    "seed": _whole(0),
    "folds": _whole(2),
    "permutations": _whole(2),
    "lr": (_such_that(float, lambda rate: 0 < rate < math.inf), "a number above 0"),
    "positive": (_several(str), "class names"),
    "mirror": (lambda axes: ",".join(_several(str)(axes)), "axes or none"),
    "patient_pattern": (lambda text: re.compile(text).pattern, "a regular expression"),
    "threshold": (
        _such_that(str, _THRESHOLD.fullmatch),
        "youden, f1, eer, prevalence, sens@0.9 or spec@0.7",
    ),
    "test_fraction": (_such_that(float, lambda share: 0 <= share < 1), "from 0 to below 1"),
    "label_fraction": (_such_that(float, lambda share: 0 < share <= 1), "above 0, up to 1"),
    "modality": _one_of("ct", "mr", "pet", "xray", "other"),
    "task": _one_of("classify", "regress", "segment"),
    "images": (_patterns, "patterns of paths below DATA"),
    "masks": (_patterns, "patterns of paths below DATA"),
    "device": _one_of("auto", "cpu", "cuda", "mps"),
    "precision": _one_of("auto", "fp32"),
    "method": _one_of("masked", "rubik"),
    "upsample": _one_of("transposed", "dense"),
    "grid": (
        _such_that(
            lambda grid: _several(int)(grid.replace("x", ",") if isinstance(grid, str) else grid),
            lambda grid: len(grid) == 3 and min(grid) > 0 and 1 < math.prod(grid) <= 64,
        ),
        "three numbers such as 2,2,2, with 2 to 64 cubes in all",
    ),
    "loss_weights": (
        _such_that(_several(float), lambda w: len(w) == 3 and min(w) >= 0 and max(w) > 0),
        "three weights such as 1,1,0",
    ),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked(name: str, value: Any, *, several: bool = False) -> Any:
    parse, wanted = _CHECKS.get(name, (lambda same: same, ""))
    try:
        return _several(parse)(value) if several else parse(value)
    except (ValueError, TypeError, re.error) as error:
        raise ScanfitError(f"{flag(name)} is {value!r}, but must be {wanted}.") from error


def parse_options(given: Mapping[str, Any], allowed: type) -> Options:
    if unknown := [name for name in given if name not in allowed.__annotations__]:
        known = ", ".join(allowed.__annotations__)
        raise TypeError(f"There is no option `{unknown[0]}`. The options are: {known}.")
    values = {name: checked(name, value) for name, value in given.items() if value is not None}
    if not isinstance(values.get("model", ""), str):
        values |= {"module": values["model"], "model": "custom"}
    own = {name: values.pop(name) for name in Options.__annotations__ if name in values}
    return Options(changes=values, **own)
