"""Synthetic chest-like pictures, some with a nodule, for the demo."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from scanfit.files import write_csv
from scanfit.io.geometry import resize

_SIDE = 64


def write_phantoms(folder: Path, patients: int, seed: int, noise: float) -> Path:
    """Two pictures per patient. Returns their table."""
    rng, rows = np.random.default_rng(seed), []
    (folder / "images").mkdir(parents=True)
    for patient in range(patients):
        about = {"patient": patient, "sex": rng.choice(["F", "M"]), "age": rng.integers(20, 90)}
        for visit in range(2):
            nodule, name = rng.random() < 0.4, f"images/synthetic_{patient:03}_{visit}.png"
            Image.fromarray(_phantom(rng, nodule, noise)).save(folder / name)
            rows.append({"image": name, "label": "nodule" if nodule else "normal"} | about)
    write_csv(folder / "labels.csv", pd.DataFrame(rows))
    return folder / "labels.csv"


def _phantom(rng: np.random.Generator, nodule: bool, noise: float) -> np.ndarray:
    y, x = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j] * rng.uniform(0.9, 1.1, (2, 1, 1))

    def blob(across: float, down: float, width: float, height: float, edge: float) -> np.ndarray:
        return np.exp(-((((x - across) / width) ** 2 + ((y - down) / height) ** 2) ** edge))

    lungs = blob(-0.4, 0, 0.3, 0.65, 3) + blob(0.4, 0, 0.3, 0.65, 3)
    ribs = 0.04 * np.sin(16 * y + 5 * np.abs(x) + rng.uniform(0, 6))
    picture = 0.1 + 0.65 * blob(0, 0, 0.92, 1.1, 5) + lungs * (ribs - 0.45)
    if nodule:
        across, radius = rng.choice([-1, 1]) * rng.uniform(0.3, 0.5), rng.uniform(0.06, 0.11)
        picture += rng.uniform(0.1, 0.35) * blob(across, rng.uniform(-0.4, 0.4), radius, radius, 2)
    texture = resize(rng.normal(0, noise, (1, 20, 20)), picture.shape)[0]
    picture += texture + rng.normal(0, noise / 2, picture.shape)
    return (picture.clip(0, 1) * 255).astype(np.uint8)
