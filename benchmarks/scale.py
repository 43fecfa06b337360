"""The near-duplicate check, and growth with the number of images."""

import io

import generated
import numpy as np
from PIL import Image, ImageEnhance

from scanfit.dataset.duplicates import find_copies, signatures
from scanfit.dataset.survey import DEFAULT_LIMIT, shrunk, thumbnail
from scanfit.io.scan import Scan


def duplicates(bench):
    """Each planted copy is resized, brightened or darkened, and saved again, all three."""
    rng, files = np.random.default_rng(1), list(bench.knee()["image"])

    def small(file):
        return thumbnail(
            shrunk(Scan(np.asarray(Image.open(file).convert("L"))[None]), DEFAULT_LIMIT)
        )

    def copied(file):
        side, saved = int(rng.integers(112, 448)), io.BytesIO()
        picture = ImageEnhance.Brightness(Image.open(file).resize((side, side)))
        picture.enhance(rng.uniform(0.7, 1.3)).save(
            saved, "JPEG", quality=int(rng.integers(50, 96))
        )
        return saved

    planted = rng.choice(len(files), 500, replace=False)
    thumbnails = [*map(small, files), *(small(copied(files[row])) for row in planted)]
    real, copies = np.split(find_copies(signatures(np.stack(thumbnails))), [len(files)])
    paired = int((np.bincount(real)[real] > 1).sum())
    bench.note("duplicates", found=(real[planted] == copies).mean(), real=len(files), paired=paired)


def growth(bench):
    for count in (10_000, 100_000):
        folder = generated.small_pictures(bench.work / f"small-{count}", count)
        check = bench.scanfit("check", folder, mapped=False)
        run = bench.scanfit(
            "train", folder, "--recipe", "small-cnn", "--epochs", 1, out="growth", mapped=False
        )
        bench.note(
            "growth",
            images=count,
            check=[check.seconds, check.gigabytes],
            train=[run.seconds, run.gigabytes],
        )


BENCHMARKS = [duplicates, growth]
