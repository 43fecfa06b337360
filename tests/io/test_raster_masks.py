"""Masks as people's programs save them, each compared with the labels that were drawn."""

import made
import nibabel
import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy import ndimage

from scanfit import ScanfitError
from scanfit.io.annotations.raster import read_raster
from scanfit.io.readers import read_image
from scanfit.io.scan import Scan, Source

Y, X = np.mgrid[:96, :120]
DRAWN = np.zeros(Y.shape, np.uint8)
DRAWN[np.hypot(Y - 40, X - 36) < 24] = 1
DRAWN[np.hypot(Y - 44, X - 38) < 10] = 2
DRAWN[60:84, 74:108] = 2
DRAWN[np.hypot(Y - 24, X - 92) < 14] = 3
VESSELS = ((np.abs((Y + 9 * np.sin(X / 11)) % 19 - 9) < 1) & (X > 4)).astype(np.uint8)
BLANK = Scan(np.zeros((1, *DRAWN.shape)))
GREYS = np.array([0, 128, 255, 64], np.uint8)
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [255, 255, 0]], np.uint8)
WHITE = (DRAWN > 0) * np.uint8(255)


@pytest.fixture
def tmp_path(tmp_path):
    """A folder without neighbours, as a mask is compared with those in the folders beside it."""
    (tmp_path / "masks").mkdir()
    return tmp_path / "masks"


def read(file, image=BLANK):
    return read_raster(Source.file(file), image)


def seen(labels):
    """The colour of each pixel, by the legend or else as a grey."""
    table = np.repeat(np.arange(256)[:, None], 3, axis=1)
    for value, segment in labels.legend.items():
        table[value] = list(bytes.fromhex(segment.colour[1:]))
    return table[labels.values]


def resized(pixels, method):
    return np.asarray(Image.fromarray(pixels).resize((264, 211), method).resize((120, 96), method))


def shifted(pixels):
    return ndimage.shift(pixels, (0.15, 0.2, 0)[: pixels.ndim], order=1, mode="nearest")


DAMAGE = {
    "bilinear.png": lambda p, x: made.save(p, resized(x, Image.Resampling.BILINEAR)),
    "lanczos.png": lambda p, x: made.save(p, resized(x, Image.Resampling.LANCZOS)),
    "antialiased.png": lambda p, x: made.save(p, shifted(x)),
    "blurred.png": lambda p, x: made.save(p, ndimage.gaussian_filter(x, 0.8, axes=(0, 1))),
    "75.jpg": lambda p, x: made.save(p, x, quality=75),
    "95.jpg": lambda p, x: made.save(p, x, quality=95),
    "was-jpeg.png": lambda p, x: Image.open(made.save(p.with_suffix(".jpeg"), x)).save(p),
}
CLEAN = {
    "one": WHITE,
    "thin": VESSELS * np.uint8(255),
    "greys": GREYS[DRAWN],
    "colours": COLOURS[DRAWN],
    "thin red": COLOURS[VESSELS],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", CLEAN)
def test_soft_edges_give_the_clean_mask(tmp_path, kind, damage):
    DAMAGE[damage](tmp_path / damage, CLEAN[kind])
    labels = read(tmp_path / damage)
    found, clean = seen(labels), np.atleast_3d(CLEAN[kind]) * np.ones(3, int)
    colours = np.unique(clean.reshape(-1, 3), axis=0)
    np.testing.assert_array_equal(np.unique(found.reshape(-1, 3), axis=0), colours)
    for colour in colours:
        one, other = (found == colour).all(axis=-1), (clean == colour).all(axis=-1)
        least = 0.85 if kind == "thin red" else 0.96
        assert 2 * (one & other).sum() / (one.sum() + other.sum()) > least
    assert "soft" in labels.notes[0]


def rings():
    depth = ndimage.distance_transform_cdt(DRAWN > 0, "chessboard")
    return np.array([0, 50, 100, 150, 200], np.uint8)[depth.clip(0, 4)]


RNG = np.random.default_rng(0)
TRUE_LABELS = {
    "greys": GREYS[DRAWN],
    "outlined": np.where(ndimage.morphological_gradient(DRAWN, 2), 255, DRAWN).astype(np.uint8),
    "rings": rings(),
    "layers": ((Y - 30 - 6 * np.sin(X / 9)).clip(0, 9).astype(np.uint8) % 9) * np.uint8(28),
    "dots": (RNG.integers(1, 200, Y.shape) * (Y % 3 == 0) * (X % 3 == 0)).astype(np.uint8),
    "cells": np.pad(RNG.permutation(180).reshape(12, 15) + 1, ((18, 18), (22, 23)))
    .repeat(2, 0)
    .repeat(2, 1)
    .astype(np.uint8),
    "many cells": (RNG.permutation(1280).reshape(32, 40).repeat(3, 0).repeat(3, 1)).astype("u2"),
    "noise": RNG.integers(0, 6, Y.shape).astype(np.uint8),
}


@pytest.mark.parametrize("kind", TRUE_LABELS)
def test_true_labels_stay_as_they_are(tmp_path, kind):
    labels = read(made.save(tmp_path / "m.png", TRUE_LABELS[kind]))
    np.testing.assert_array_equal(labels.values, TRUE_LABELS[kind])
    assert not labels.notes


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.npy"])
@pytest.mark.parametrize("margin", [0, 24])
def test_a_photograph_is_no_mask(tmp_path, name, margin):
    texture = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=Y.shape), 2)
    photograph = (120 + 300 * texture).clip(0, 255).astype(np.uint8) * (margin <= Y) * (margin <= X)
    save = np.save if name.endswith("npy") else made.save
    save(tmp_path / name, photograph)
    with pytest.raises(ScanfitError, match="photograph"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (DRAWN * 0.99999, DRAWN),
        (np.where(DRAWN, 0.93, 0.04), DRAWN > 0),
        (ndimage.gaussian_filter(WHITE / 255, 1), DRAWN > 0),
        (ndimage.gaussian_filter(WHITE * 1.0, 1), WHITE),
        (ndimage.gaussian_filter(WHITE * np.uint16(257), 1), WHITE * np.uint16(257)),
        (ndimage.gaussian_filter(DRAWN * 1.0, 0.7), DRAWN),
        (DRAWN / 255, DRAWN),
        (np.where(DRAWN, DRAWN, np.nan), DRAWN),
    ],
)
def test_floats_and_probabilities(tmp_path, stored, expected):
    np.save(tmp_path / "m.npy", stored)
    assert (read(tmp_path / "m.npy").values != expected).mean() < 0.002


def paletted(path, indices, colours, **options):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.ravel(colours).tolist())
    picture.save(path, **options)
    return path


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 3, 1, 2], [2, 0, 3, 1]])
@pytest.mark.parametrize("colours", [COLOURS, GREYS[:, None].repeat(3, 1)], ids=["colour", "grey"])
def test_a_palette_of_any_order_is_read_as_shown(tmp_path, order, colours):
    indices = np.argsort(order)[DRAWN]
    labels = read(paletted(tmp_path / "m.png", indices, colours[order]))
    np.testing.assert_array_equal(seen(labels), colours[DRAWN])
    if order[0] == 0:
        np.testing.assert_array_equal(labels.values, indices)


def test_a_black_and_white_palette_is_a_plain_mask(tmp_path):
    labels = read(paletted(tmp_path / "m.gif", DRAWN == 0, [255, 255, 255, 0, 0, 0]))
    np.testing.assert_array_equal(labels.values, WHITE)
    assert not labels.legend


@pytest.mark.parametrize(
    ("colours", "alpha", "expected"),
    [
        (COLOURS[DRAWN], WHITE * 0 + 255, COLOURS[DRAWN]),
        (COLOURS[DRAWN * 0], WHITE, WHITE[..., None]),
        (COLOURS[DRAWN * 0] + 255, WHITE, WHITE[..., None]),
        (COLOURS[DRAWN * 0] + 255, WHITE * 0, 0),
        (COLOURS[DRAWN.clip(1)], WHITE // 2, COLOURS[DRAWN]),
        (RNG.integers(0, 99, (*Y.shape, 3), np.uint8), WHITE, WHITE[..., None]),
    ],
    ids=["opaque", "black", "white", "empty", "overlay", "cut-out"],
)
def test_what_is_transparent_is_background(tmp_path, colours, alpha, expected):
    labels = read(made.save(tmp_path / "m.png", np.dstack([colours, alpha])))
    assert (seen(labels) == expected).all()


def test_a_white_ground_is_told_from_all_the_masks(tmp_path):
    drawn = [np.roll(WHITE, shift, axis=1) for shift in (0, 2, 4, 6, 40)] + [WHITE * 0]
    files = [made.save(tmp_path / "white" / f"{n}.png", 255 - x) for n, x in enumerate(drawn)]
    for file, expected in zip(files, drawn, strict=True):
        np.testing.assert_array_equal(read(file).values, expected)
    files = [made.save(tmp_path / "black" / f"{n}.png", x) for n, x in enumerate(drawn)]
    full = made.save(tmp_path / "black" / "full.png", 255 - WHITE)
    np.testing.assert_array_equal(read(full).values, 255 - WHITE)


def test_jpeg_masks_of_one_folder_get_the_same_greys(tmp_path):
    greys = np.array([0, 77, 179, 0], np.uint8)[DRAWN]
    files = [made.save(tmp_path / f"{n}.jpg", greys, quality=50 + 7 * n) for n in range(7)]
    (found,) = {tuple(np.unique(read(file).values)) for file in files}
    np.testing.assert_allclose(found, [0, 77, 179], atol=2)


@pytest.mark.parametrize("channels", [[1, 2, 3], [0, 1, 2, 3], [1, 2, 3, 0], [1, 2, 3, 4, 5]])
def test_a_channel_for_each_structure(tmp_path, channels):
    hot = (DRAWN[..., None] == channels).astype(np.uint8)
    np.save(tmp_path / "m.npy", hot)
    np.testing.assert_array_equal(read(tmp_path / "m.npy").values, DRAWN)
    volume = made.read(made.nifti(tmp_path / "a.nii", np.dstack([DRAWN] * 2)))
    file = made.nifti(tmp_path / "m.nii", np.stack([hot] * 2, axis=2))
    np.testing.assert_array_equal(read(file, volume).values, volume.pixels[0])


def test_a_tile_that_one_structure_fills_keeps_its_number(tmp_path):
    for number, drawn in enumerate([DRAWN] * 5 + [DRAWN * 0 + 3]):
        np.save(tmp_path / f"{number}.npy", drawn[..., None] == np.arange(4))
    assert (read(tmp_path / "5.npy").values == 3).all()


def test_a_small_soft_structure_gets_the_grey_that_it_has_in_other_masks(tmp_path):
    for number in range(5):
        made.save(tmp_path / f"{number}.jpg", GREYS[DRAWN], quality=90)
    labels = read(made.save(tmp_path / "thin.jpg", GREYS[VESSELS], quality=90))
    np.testing.assert_array_equal(labels.values, GREYS[VESSELS])


def test_a_thin_grey_beside_a_wide_white_survives_jpeg(tmp_path):
    clean = np.where(DRAWN == 1, 255, GREYS[VESSELS]).astype(np.uint8)
    assert (read(made.save(tmp_path / "m.jpg", clean, quality=90)).values != clean).mean() < 0.003


def test_nested_channels_keep_the_inner_structure(tmp_path):
    np.save(tmp_path / "m.npy", np.stack([DRAWN == 2, DRAWN > 0]))
    labels = read(tmp_path / "m.npy")
    np.testing.assert_array_equal(labels.values, np.array([0, 2, 1, 2])[DRAWN])
    assert "overlap" in labels.notes[1]


def with_exif(path, pixels, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return made.save(path, pixels, exif=exif)


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("columns", [96, 120])
def test_an_exif_turn_is_followed_where_the_sides_tell(tmp_path, orientation, columns):
    stored = DRAWN[:, :columns]
    image = made.read(with_exif(tmp_path / "a.jpg", stored * 60, orientation))
    tagged = with_exif(tmp_path / "tagged.png", stored, orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tagged)))
    np.testing.assert_array_equal(read(tagged, image).values, upright)
    for drawn in (stored, upright):
        file = made.save(tmp_path / "m.png", drawn)
        if orientation > 4 and columns != len(stored):
            np.testing.assert_array_equal(read(file, image).values, upright)
        else:
            with pytest.raises(ScanfitError, match=r"EXIF turn.*exif_transpose"):
                read(file, image)


def placed(path, pixels, orientation, position, **more):
    where = {"ImageOrientationPatient": orientation, "ImagePositionPatient": position}
    return made.dicom(path, np.ascontiguousarray(pixels), PixelSpacing=[1, 1], **where, **more)


def test_a_2d_mask_is_aligned_by_the_headers(tmp_path):
    image = made.read(placed(tmp_path / "a.dcm", DRAWN, [1, 0, 0, 0, 1, 0], [5, 7, 9]))
    affine = nibabel.affines.from_matvec(np.diag([-1, 1, 1]), [-5, -7 - 95, 9])
    for file in (
        placed(tmp_path / "b.dcm", DRAWN[:, ::-1], [-1, 0, 0, 0, 1, 0], [5 + 119, 7, 9]),
        placed(tmp_path / "c.dcm", DRAWN.T, [0, 1, 0, 1, 0, 0], [5, 7, 9], RescaleIntercept=-1024),
        made.dicom(tmp_path / "d.dcm", DRAWN[::-1].copy(), PatientOrientation=["L", "A"]),
        made.nifti(tmp_path / "e.nii", DRAWN[::-1].T[..., None], affine),
        made.save(tmp_path / "f.png", DRAWN),
    ):
        np.testing.assert_array_equal(read(file, image).values, DRAWN)
    for file in (
        placed(tmp_path / "g.dcm", DRAWN, [-1, 0, 0, 0, 1, 0], [5, 7, 9]),
        made.dicom(tmp_path / "h.dcm", DRAWN, PatientOrientation=["L", "F"]),
        made.nifti(tmp_path / "i.nii", DRAWN.T[..., None]),
    ):
        with pytest.raises(ScanfitError, match="but its image has"):
            read(file, image)


def test_a_series_of_dicom_images_is_a_mask(tmp_path):
    voxels = np.stack([DRAWN, DRAWN[::-1], DRAWN * 0])
    image, mask = (
        Source(name, tuple(map(str, made.series(tmp_path / name, x).iterdir())), series=True)
        for name, x in (("image", voxels * 9), ("mask", voxels))
    )
    scan = read_image(image)
    np.testing.assert_array_equal(read_raster(mask, scan).values * 9, scan.pixels[0])
