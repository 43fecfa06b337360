"""The data of the stored runs in `model/kinds-2`. Each function gives DATA and inputs to predict.

The runs' `expected` files hold what scanfit predicted for those inputs, so they must not change.
"""

import nibabel
import numpy as np
from PIL import Image


def _boxes(seed, shape, values):
    """Noise with a brighter box for the first of `values` and a darker one for the second."""
    rng = np.random.default_rng(seed)
    image, mask = rng.normal(120, 10, shape), np.zeros(shape, np.uint8)
    for half, (value, change) in enumerate(zip(values, (80, -80), strict=True)):
        corner = rng.integers(0, np.array(shape) // 6 + 1)
        corner[1] += half * shape[1] // 2
        box = tuple(slice(at, at + side // 3) for at, side in zip(corner, shape, strict=True))
        mask[box] = value
        image[box] += change * bool(value)
    return image, mask


def _save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if values.ndim == 3 and path.suffix != ".png":
        nibabel.save(nibabel.Nifti1Image(values, np.diag([-0.8, 0.8, 5, 1])), path)
    else:
        Image.fromarray(values.clip(0, 255).astype(np.uint8)).save(path)
    return path


def masks_2d(root):
    for number in range(14):
        image, mask = _boxes(number, (30, 42) if number < 12 else (250, 301), (1, 4))
        folder = root if number < 12 else root.with_name("new")
        _save(folder / f"images/{number}.png", image)
        _save(folder / f"masks/{number}.png", mask)
    return root, [root / "images/0.png", *sorted(folder.glob("images/*"))]


def masks_ct(root):
    for number in range(10):
        image, mask = _boxes(number, (24, 30, 6), (1, 2))
        image[-3:] = -1000
        _save(root / f"images/{number}.nii.gz", image.astype(np.int16))
        _save(root / f"labels/{number}.nii.gz", mask)
    return root, sorted(root.glob("images/*"))[:2]


def classes_3d(root):
    for number in range(24):
        image, _ = _boxes(number, (12, 14, 10), (number % 3 == 1, number % 3 == 2))
        _save(root / "abc"[number % 3] / f"{number}.nii.gz", image.astype(np.float32))
    return root, sorted(root.glob("*/*"))[::6]


def findings_colour(root):
    rows = ["image,bright,dark"]
    for number in range(32):
        findings = number % 2, number // 2 % 2
        image, _ = _boxes(number, (24, 30), findings)
        _save(root / f"{number}.png", image[..., None] * (1, 0.8, 0.5))
        rows.append(f"{number}.png,{findings[0]},{findings[1]}")
    (root / "labels.csv").write_text("\n".join(rows))
    large = _save(
        root.with_name("large.png"), _boxes(99, (260, 333), (1, 0))[0][..., None] * (1, 1, 0.5)
    )
    return root / "labels.csv", [*(root / f"{number}.png" for number in range(4)), large]


def grey_classes(root):
    for number in range(24):
        image, _ = _boxes(number, (30, 42), (number % 2, 0))
        _save(root / ("normal", "lesion")[number % 2] / f"{number}.png", image)
    return root, sorted(root.glob("*/*"))[::6]


KINDS = {
    "masks-2d": masks_2d,
    "masks-ct": masks_ct,
    "classes-3d": classes_3d,
    "findings-colour": findings_colour,
    "frozen-heads": grey_classes,
    "pretraining": grey_classes,
}
