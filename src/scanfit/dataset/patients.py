"""Whose image each case is."""

from scanfit.io.manifest import Case
from scanfit.io.scan import Scan
from scanfit.store import fingerprint

_PLACEHOLDERS = {"", "anon", "anonymous", "anonymized", "anonymised", "unknown", "none", "removed"}


def header_ids(scan: Scan) -> dict[str, str]:
    """What the cache keeps of a DICOM header's ids: tokens, never the ids themselves."""
    patient = "" if scan.patient.lower() in _PLACEHOLDERS else scan.patient
    return {"patient": _token(patient), "study": _token(scan.study)}


def patient_ids(cases: list[Case], headers: list[dict[str, str]]) -> list[str]:
    """A token for the table's or the name's patient, else the DICOM header's, else nothing."""
    pairs = zip(cases, headers, strict=True)
    return [_token(case.patient) or header["patient"] or header["study"] for case, header in pairs]


def _token(patient: str) -> str:
    """An id with five digits or more is marked. A shorter one recurs at any other hospital."""
    return patient and "#" * (sum(map(str.isdigit, patient)) >= 5) + fingerprint(patient)[:15]
