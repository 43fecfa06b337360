"""From a recipe and the shape of the data to a network's specification."""

import math
from dataclasses import replace

import numpy as np

from scanfit.errors import ScanfitError
from scanfit.nets.encoders import ENCODERS
from scanfit.nets.spec import NetSpec, Role
from scanfit.recipe.recipe import Recipe
from scanfit.tasks.rubik import cube_shape

_OWN = {"resnet18": "resnet3d", "resnet50": "resnet3d-50", "vgg16": "vgg3d", "vgg": "vgg3d"}
_SMALLEST_TO_HALVE = 7
NOT_PRETRAINED = (*ENCODERS, "small-cnn", "custom")


def own_name(name: str) -> str:
    return _OWN.get(name.partition(".")[0].removesuffix("-3d"), name)


def is_timm(name: str) -> bool:
    return name not in (*NOT_PRETRAINED, "vgg") and not name.endswith("-3d")


def encoder_name(recipe: Recipe, role: Role, shape: tuple[int, ...]) -> str:
    """timm's networks classify in 2D and make masks. Elsewhere, and for masks from scratch, a few
    of their names stand for scanfit's own."""
    name = recipe.model or "light"
    own = own_name(name)
    if role == "segment" and is_timm(name) and (own == name or recipe.init != "none"):
        return name
    if role == "classify" and len(shape) == 2:
        small_stem = recipe.name == "medmnist-resnet" and max(shape) <= 32
        return own if small_stem else name
    if own in ENCODERS or (own, role) in (
        ("small-cnn", "classify"),
        ("custom", "classify"),
        ("custom", "segment"),
    ):
        return own
    raise ScanfitError(
        f"The model {name} doesn't suit this job. Here, use --model {', '.join(ENCODERS)}."
    )


def network_spec(
    recipe: Recipe,
    role: Role,
    channels: int,
    outputs: int,
    shape: tuple[int, ...],
    spacing: tuple[float, ...] | None = None,
) -> NetSpec:
    """`shape` is that of a whole image for a classifier, and that of a patch otherwise."""
    name = encoder_name(recipe, role, shape)
    spec = NetSpec(
        name, role, channels, outputs, shape, upsample=recipe.upsample, depth=recipe.depth
    )
    if name in ENCODERS:
        strides = recipe.strides or _strides(spec, spacing or (1,) * len(shape))
        if len(strides) > len(ENCODERS[name][1]) or {len(s) for s in strides} != {len(shape)}:
            raise ScanfitError(f"The recipe's strides {strides} don't fit {name} in {len(shape)}D.")
        spec = replace(spec, strides=strides)
    if recipe.depth and name in NOT_PRETRAINED:
        raise ScanfitError(f"The recipe's depth is for timm's networks, and {name} isn't one.")
    if role == "classify":
        spec = replace(spec, single_output=recipe.single_output and outputs == 2)
        return replace(spec, hidden=recipe.hidden, hidden_relu=recipe.hidden_relu)
    return spec


def for_rubik(spec: NetSpec, recipe: Recipe, volume: tuple[int, ...]) -> NetSpec:
    if len(volume) != 3:
        raise ScanfitError("Rubik's Cube+ needs volumes, and these are 2D. Use --method masked.")
    cube = cube_shape(volume, recipe.grid)
    return replace(spec, shape=cube, outputs=recipe.permutations, cubes=math.prod(recipe.grid))


def inherited(spec: NetSpec, earlier: NetSpec, origin: str) -> NetSpec:
    """`spec` with the stages of the run that it starts from."""
    if earlier.dims != spec.dims or earlier.name.partition(".")[0] != spec.name.partition(".")[0]:
        raise ScanfitError(
            f"--init {origin} holds a {earlier.dims}D {earlier.name}, but this job needs a "
            f"{spec.dims}D {spec.name}. Leave out --model, or start from another run."
        )
    if spec.is_pyramid and earlier.is_pyramid:
        return replace(spec, depth=earlier.depth)
    if spec.role == "classify" or not earlier.strides:
        return replace(spec, strides=earlier.strides, depth=spec.depth or earlier.depth)
    return replace(spec, strides=((1,) * spec.dims, *earlier.strides[1:]))


def patch_shape(
    volume: tuple[int, ...], spacing: tuple[float, ...], voxels: int, size: int | None = None
) -> tuple[int, ...]:
    """Cut back to `voxels`, or to the user's `size` cubed, along the axis longest in millimetres.

    Unless the user chose, each side is one that the U-Net's stages halve without padding.
    """

    def rounded(side: int) -> int:
        return side - side % (
            1 if side < 16 else 8 if side < 56 or size else 16 if side < 112 else 32
        )

    patch = np.array(list(map(rounded, volume)))
    while patch.prod() > (size**3 if size else voxels) and patch.max() > 16:
        longest = np.argmax(patch * spacing * (patch > 16))
        patch[longest] = rounded(patch[longest] - 1)
    return tuple(patch.tolist())


def _strides(spec: NetSpec, spacing: tuple[float, ...]) -> tuple[tuple[int, ...], ...]:
    """Halves each axis while it is long enough and its voxels are not the thick ones."""
    sides, steps = np.array(spec.shape), np.array(spacing, dtype=float)
    coarse_start = spec.role == "classify" and spec.name == "light" and math.prod(spec.shape) > 4096
    strides: list[tuple[int, ...]] = [] if coarse_start else [(1,) * spec.dims]
    while len(strides) < len(ENCODERS[spec.name][1]):
        long_enough = sides >= _SMALLEST_TO_HALVE
        if not long_enough.any() and spec.name == "light":
            break
        stride = 1 + (long_enough & (steps < 2 * steps[long_enough].min(initial=np.inf)))
        sides, steps = -(-sides // stride), steps * stride
        strides.append(tuple(stride.tolist()))
    return tuple(strides)
