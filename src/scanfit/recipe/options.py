"""Each option is declared once, as `Annotated[type, help, check, default]`.

It stands in a dictionary of keywords, and the commands that inherit this dictionary take it. The
check and the default may be left out; without a default, the option changes a value of the recipe.
"""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, get_args, get_origin

from scanfit.errors import ScanfitError


class Check(NamedTuple):
    """What a value must be, in words; how it is converted; and what must hold for the result."""

    wanted: str = ""
    convert: Callable[[Any], Any] = lambda same: same
    holds: Callable[[Any], Any] = lambda _: True


def _items(value: Any, convert: Callable[[str], Any] = str) -> tuple[Any, ...]:
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    return tuple(convert(str(item).strip()) for item in items)


def _globs(value: Any) -> tuple[str, ...]:
    return tuple(map(os.fspath, value if isinstance(value, list | tuple) else [value]))


def _seconds(value: Any) -> float:
    text = str(value).lower().replace(" ", "")
    parts = re.findall(r"(\d*\.?\d+)(h|min|m|sec|s|$)", text)
    if "".join(number + unit for number, unit in parts) != text:
        raise ValueError(value)
    return sum(float(number) * {"h": 3600, "m": 60}.get(unit[:1], 1) for number, unit in parts)


def _whole(least: int) -> Check:
    return Check(f"a whole number from {least}", lambda n: int(str(n)), lambda n: n >= least)


_GLOBS = Check("patterns of paths below DATA", _globs)
_FOLDERS = Check("a folder, or a list of folders", _globs)
_REGEX = Check("a regular expression", lambda text: re.compile(text).pattern)
_TIME = Check("a duration such as 90s, 5m or 1h", _seconds, lambda seconds: seconds > 0)
_RATE = Check("a number above 0", float, lambda rate: 0 < rate < math.inf)
_THRESHOLD = Check(
    "youden, f1, eer, prevalence, sens@0.9 or spec@0.7",
    str,
    re.compile(r"youden|f1|eer|prevalence|(sens|spec)@(0?\.\d+|1(\.0*)?)").fullmatch,
)
_GRID = Check(
    "three numbers such as 2,2,2, with 2 to 64 cubes in all",
    lambda grid: _items(grid.replace("x", ",") if isinstance(grid, str) else grid, int),
    lambda grid: len(grid) == 3 and min(grid) > 0 and 1 < math.prod(grid) <= 64,
)
_WEIGHTS = Check(
    "three weights such as 1,1,0",
    lambda weights: _items(weights, float),
    lambda weights: len(weights) == 3 and min(weights) >= 0 and max(weights) > 0,
)
_PATH = Check("a name or a path", os.fspath)
_NAMES = Check("class names", _items)
_AXES = Check("axes or none", lambda axes: ",".join(_items(axes)))
_BELOW_ALL = Check("from 0 to below 1", float, lambda share: 0 <= share < 1)
_ABOVE_NONE = Check("above 0, up to 1", float, lambda share: 0 < share <= 1)
_Globs = str | list[str]
_Path = str | os.PathLike[str]


class _Layout(TypedDict, total=False):
    images: Annotated[_Globs, "Images, such as */t1.nii.gz. Repeat it for channels.", _GLOBS, ()]
    masks: Annotated[_Globs, "Masks, such as */seg.nii.gz. Repeat it for structures.", _GLOBS, ()]
    modality: Annotated[
        Literal["ct", "mr", "pet", "xray", "other"],
        "The scans to use, where there are several kinds. ct keeps Hounsfield units.",
        None,
    ]
    patient: Annotated[str, "The table's column that names the patient.", None]
    patient_pattern: Annotated[
        str, "A regular expression whose first group is the patient.", _REGEX, None
    ]


class _Label(TypedDict, total=False):
    label: Annotated[str, "The table's column to learn, or several 0/1 columns: a,b.", None]


class ExplainOptions(TypedDict, total=False):
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], "Where to compute ({}).", "auto"]


class _Precision(ExplainOptions, total=False):
    precision: Annotated[Literal["auto", "fp32"], "auto is bf16 where the hardware has it.", "auto"]


class PredictOptions(_Precision, total=False):
    format: Annotated[
        Literal["same", "nifti", "slicer", "dicom-seg"], "The masks' files (same as the input's)."
    ]


class SuggestOptions(_Precision, total=False):
    count: Annotated[int, "How many scans to suggest ({}).", _whole(1), 10]


class _Output(_Precision, total=False):
    report_images: Annotated[bool, "Show patients' images in the report.", True]


class EvaluateOptions(_Layout, _Label, _Output, total=False):
    pass


class DataOptions(_Layout, total=False):
    test_fraction: Annotated[float, "Share kept for testing ({}); 0 keeps none.", _BELOW_ALL, 0.2]
    seed: Annotated[int, "Decides the splits and all that is random ({}).", _whole(0), 0]


class _Target(DataOptions, _Label, total=False):
    task: Annotated[
        Literal["classify", "regress", "segment", "generate"],
        "What to learn; else as the labels show.",
        None,
    ]
    positive: Annotated[
        str | Sequence[str], "The positive class, or several to merge: 2,3,4.", _NAMES, ()
    ]


class CheckOptions(_Target, total=False):
    unlabelled: Annotated[
        _Path | list[_Path], "A folder of more scans, without labels. Repeatable.", _FOLDERS, ()
    ]


class RunOptions(DataOptions, _Output, total=False):
    recipe: Annotated[
        _Path,
        "auto, small-cnn, medmnist-resnet, densenet-tb, vgg16, vgg16-tuned or FILE.toml.",
        _PATH,
        "auto",
    ]
    model: Annotated[Any, "Any timm model, or light, vgg3d, resnet3d."]
    init: Annotated[_Path, "imagenet, none, an earlier run, or a weights file.", _PATH]
    time: Annotated[str | float, "Upper bound on the whole command: 90s, 5m, 1h.", _TIME, math.inf]
    size: Annotated[int, "The side of the network's input, or of a patch.", _whole(8)]
    mirror: Annotated[
        str, "Axes to mirror (x,y,z) or none; else as the data shows to be safe.", _AXES, None
    ]
    resume: Annotated[bool, "Continue an interrupted run.", False]


class _OneFit(TypedDict, total=False):
    epochs: Annotated[int, "Passes over the data. The plan then ignores the clock.", _whole(1)]
    lr: Annotated[float, "Learning rate.", _RATE]
    batch_size: Annotated[int, "Images per step, over all processes.", _whole(1)]


class _Labelled(_Target, RunOptions, total=False):
    threshold: Annotated[str, f"{_THRESHOLD.wanted}.", _THRESHOLD]
    label_fraction: Annotated[
        float, "Share of the training and validation labels to use.", _ABOVE_NONE, 1.0
    ]


class TrainOptions(_Labelled, CheckOptions, _OneFit, total=False):
    upsample: Annotated[Literal["transposed", "dense"], "How the U-Net's decoder upsamples."]
    folds: Annotated[int, "Cross-validate, and combine the folds' models.", _whole(2), 0]
    leave_site_out: Annotated[bool, "Also train without each site, and test on it.", False]


class PretrainOptions(RunOptions, _OneFit, total=False):
    method: Annotated[
        Literal["masked", "rubik"], "Rubik's Cube+ (default in 3D) or a masked autoencoder.", None
    ]
    grid: Annotated[str | Sequence[int], "Rubik: cubes along each axis (2,2,2).", _GRID]
    permutations: Annotated[int, "Rubik: the number of orders, K (100).", _whole(2)]
    loss_weights: Annotated[
        str | Sequence[float], "Rubik: order, turn and mask weights (1,1,1).", _WEIGHTS
    ]


class SearchOptions(_Labelled, total=False):
    lr: Annotated[str | float | Sequence[float], "Learning rates to try: 1e-4,5e-5."]
    batch_size: Annotated[str | int | Sequence[int], "Batch sizes to try: 4,8."]
    epochs: Annotated[str | int | Sequence[int], "Epochs of a cell: one number, or one per rate."]
    prune: Annotated[bool, "Drop weak cells early.", True]


_ALL = SearchOptions.__annotations__ | PretrainOptions.__annotations__
_ALL |= PredictOptions.__annotations__ | SuggestOptions.__annotations__
_ALL |= TrainOptions.__annotations__  # Each item of a search's list gets the check of `train`.
DEFAULTS = {
    name: value
    for name, hint in _ALL.items()
    for value in get_args(hint)[2:]
    if not isinstance(value, Check)
}
_Values: Any = make_dataclass("_Values", [(n, Any, v) for n, v in DEFAULTS.items()], frozen=True)


@dataclass(frozen=True)
class Options(_Values):
    """Checked options. Each one with a default is an attribute, and the others are in `changes`."""

    changes: dict[str, Any] = field(default_factory=dict)
    module: Any = None

    @property
    def makes_images(self) -> bool:
        """Whether a generator is asked for, which needs no labels and predicts nothing."""
        return self.task == "generate"

    @property
    def layout(self) -> dict[str, Any]:
        """Those that say how to read DATA."""
        names = "task", "label", "positive", *_Layout.__annotations__
        return {name: getattr(self, name) for name in names}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked(name: str, value: Any, *, several: bool = False) -> Any:
    if several:
        return _items(value, lambda item: checked(name, item))
    kind, *parts = get_args(_ALL[name])
    check = next((part for part in parts if isinstance(part, Check)), Check())
    if get_origin(kind) is Literal:
        names = get_args(kind)
        check = Check(" or ".join(names), lambda text: str(text).lower(), names.__contains__)
    with suppress(ValueError, TypeError, re.error):
        if check.holds(converted := check.convert(value)):
            return converted
    raise ScanfitError(f"{flag(name)} is {value!r}, but must be {check.wanted}.")


def parse_options(given: Mapping[str, Any], allowed: type) -> Options:
    if unknown := [name for name in given if name not in allowed.__annotations__]:
        known = ", ".join(allowed.__annotations__)
        raise TypeError(f"There is no option `{unknown[0]}`. The options are: {known}.")
    values = {name: checked(name, value) for name, value in given.items() if value is not None}
    own = {name: values.pop(name) for name in DEFAULTS if name in values}
    if not isinstance(values.get("model", ""), str):
        own["module"], values["model"] = values["model"], "custom"
    return Options(changes=values, **own)
