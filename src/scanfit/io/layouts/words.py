"""The words and numbers in names of files, folders and columns, and what some of them mean."""

import re
import unicodedata
from functools import lru_cache


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


#: These say that a file is a mask. The others of `MASK` are also names of classes.
SURELY_MASK = word_set(
    "mask masks labels gt gts groundtruth segmentation segmentations annotations"
)
MASK = SURELY_MASK | word_set(
    "label labelmap lbl seg segs segm annotation ann anno annot ground truth manual roi contour "
    "contours msk outline outlines"
)
RATER = word_set("rater reader expert annotator observer grader radiologist doctor st nd rd")
#: These say only that there are images.
CONTAINER = word_set(
    "image images img imgs picture pictures photo photos scan scans volume volumes slices frames "
    "data dataset set folder files input inputs raw original originals resized dicom dicoms dcm "
    "nifti nii nrrd png jpg jpeg tif tiff anat labeled labelled annotated"
)
UNLABELLED = word_set("unlabeled unlabelled unannotated unsorted predict pred inference")
PART = word_set("part parts pt batch archive chunk shard subset disc disk zip upload")
PATIENT = word_set("patient pat subject subj sub participant person case")
#: With a number, these name something of which a folder holds several images.
GROUP = PATIENT | word_set("p id study exam scan volume series video vid clip sequence seq slide")
SITE = word_set("site hospital clinic centre center institution")
GRADE = word_set("class grade kl stage level label type score category birads rads")
VIEW = word_set(
    "left right l r od os cc mlo ap pa lat lateral frontal axial coronal sagittal ax cor sag view "
    "pre post baseline followup visit session ses study series day week month x ed es"
)
HEALTHY = word_set("normal healthy control controls negative neg benign gesund sano sain")

_SEQUENCE = r"t[12]w?(?:ce|c|n|f|gd|star|flair)?|b(?:0|\d{2,3}0)"
_MODALITIES = {"mri": "mr", "pt": "pet", "suv": "pet", "cr": "xray", "dx": "xray"}
_IS_SEQUENCE = re.compile(
    f"{_SEQUENCE}|flair|adc|dwi|hbv|swi|stir|pd|dce|ct|cbct|mr|mri|pet|suv|arterial|venous|delayed"
)
_CHUNK = re.compile(r"[^\W_]+")
#: A sequence's name and a hash are one word each, although they hold digits.
_WHOLE = re.compile(
    rf"{_SEQUENCE}|(?=.*[a-f])[0-9a-f]{{12,}}|(?=(?:\D*\d+\D){{4}}).{{16,}}", re.IGNORECASE
)
#: A number, or a word that ends at a capital or before the second half of `lungmask`.
_PIECE = re.compile(
    r"\d+|[A-Z]+(?![^\W\dA-Z])"
    r"|[^\W\d][a-z]{2,}?(?=(?:mask|label|annot|annotation|seg|image)s?(?![a-z]))"
    r"|[^\W\d][^\W\dA-Z]*"
)


def normal(text: str) -> str:
    """One spelling for all cases, and for accents as a Mac and as others store them."""
    return unicodedata.normalize("NFC", text).casefold()


def pieces(name: str) -> list[list[str]]:
    """`rib_L1` gives `[["rib"], ["L", "1"]]`."""
    chunks = _CHUNK.findall(unicodedata.normalize("NFC", name))
    return [[chunk] if _WHOLE.fullmatch(chunk) else _PIECE.findall(chunk) for chunk in chunks]


@lru_cache(maxsize=1 << 18)
def tokens(name: str) -> tuple[str, ...]:
    """The words in lower case, and the numbers without leading zeros."""
    return tuple(token(piece) for chunk in pieces(name) for piece in chunk)


def token(piece: str) -> str:
    return (piece.lstrip("0") or "0") if piece.isdigit() else piece.casefold()


def words(*names: str) -> frozenset[str]:
    return frozenset(each for name in names for each in tokens(name) if not each.isdigit())


def is_sequence(word: str) -> bool:
    """Whether it names a modality or an MRI sequence."""
    return bool(_IS_SEQUENCE.fullmatch(word))


def is_view(name: str) -> bool:
    """Whether it tells the images of one patient apart: by side, plane, visit or sequence."""
    return any(word in VIEW or is_sequence(word) for word in words(name))


def modality_named(word: str) -> str:
    """As `--modality` spells it."""
    return _MODALITIES.get(word.lower(), word.lower())
