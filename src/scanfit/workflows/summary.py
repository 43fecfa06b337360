"""`scanfit summary`."""

import os
from pathlib import Path

from torch import nn

from scanfit.auto.architecture import network_spec
from scanfit.errors import ScanfitError
from scanfit.model.folder import StoredRun
from scanfit.nets.build import build
from scanfit.nets.layers import Summary, summarise_layers
from scanfit.recipe.named import NAMED, STARTS, changed, read_recipe
from scanfit.recipe.options import checked


def summary(
    model: str | os.PathLike[str] | nn.Module,
    *,
    classes: int = 2,
    channels: int = 1,
    size: int | None = None,
) -> Summary:
    """The layers of a recipe, a model, your own module, or the last network of a run."""
    module = model if isinstance(model, nn.Module) else None
    name = "custom" if isinstance(model, nn.Module) else os.fspath(model)
    if name == "auto" or min(classes, channels) < 1:
        raise ScanfitError(
            "Name a model, a recipe other than auto, or a run, with 1 or more classes."
        )
    if name not in NAMED and Path(name).is_dir():
        spec = StoredRun(Path(name)).require_no_generator().record.members[-1].spec
    else:
        is_recipe = name in NAMED or name.endswith(".toml")
        base, changes = read_recipe(name) if is_recipe else (None, {"model": name})
        recipe = changed(base or STARTS["tune"], changes)
        dims = 3 if "3d" in (recipe.model or "") else 2
        usual = 28 if dims == 3 or recipe.name == "medmnist-resnet" else 224
        side = checked("size", size or recipe.size or usual)
        spec = network_spec(recipe, "classify", channels, classes, (side,) * dims)
    cubes = (spec.cubes,) if spec.cubes else ()
    return summarise_layers(
        build(spec, module=module), spec.title, (*cubes, spec.channels, *spec.shape)
    )
