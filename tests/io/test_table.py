import made
import pandas as pd
import pytest

from scanfit import ScanfitError
from scanfit.dataset.classes import class_target
from scanfit.io.layouts import find

ROWS = ["im/a.png,cat,007", "im/b é.png,dog,7", "im/c.png,cat,8"]


def cases(data, **options):
    return [(c.image.name, c.labels, c.patient) for c in find([data], **options).cases]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "Our study, 2026\n\n" + text,
        lambda text: text.replace("\n", "\n\n,,\n"),
        lambda text: text.replace("image,label,patient", " File Name ,LABEL,Patient ID"),
        lambda text: text.replace("image", "path").replace("/", "\\"),
    ],
)
def test_tables_as_people_save_them_equal_the_clean_one(tmp_path, change):
    file = made.table(tmp_path, ROWS, "image,label,patient")
    clean = cases(file)
    file.write_bytes(change(file.read_text(encoding="utf-8")).encode())
    assert cases(file) == clean
    assert [patient for *_, patient in clean] == ["007", "7", "8"]


def test_xlsx_and_dataframes_equal_the_csv(tmp_path):
    file = made.table(tmp_path, ROWS, "image,label,patient")
    frame = pd.read_csv(file, dtype=str)
    frame.to_excel(tmp_path / "labels.xlsx", index=False, startrow=2)
    frame["image"] = [str(tmp_path / name) for name in frame["image"]]
    assert cases(tmp_path / "labels.xlsx") == cases(file) == cases(frame)


def test_spellings_of_a_label_are_one_class_and_none_is_a_class(tmp_path):
    labels = ["1", "1.0", "Normal", "normal ", "Normal", "None", "NA"]
    file = made.table(tmp_path, [f"{n}.png,{label}" for n, label in enumerate(labels)])
    assert class_target(find([file])).classes == ("1", "NA", "None", "Normal")


def test_all_bad_rows_are_named_together(tmp_path):
    file = made.table(tmp_path, ["a.png,x", "b.png,", "gone.png,x", "a.png,y"])
    (tmp_path / "gone.png").unlink()
    message = r"(?s)row 3: the label is empty.*row 4: .*gone.png does not.*row 5: .*label in row 2"
    with pytest.raises(ScanfitError, match=message):
        find([file])


def test_columns_of_zeros_and_ones_are_findings(tmp_path):
    file = made.table(
        tmp_path, ["a.png,1,0,1", "b.png,1,1,0", "c.png,0,0,0"], "image,mass,edema,sex"
    )
    manifest = find([file])
    target = class_target(manifest)
    assert (target.kind, target.classes) == ("multilabel", ("mass", "edema"))
    assert target.encode(manifest.cases).tolist() == [[1, 0], [1, 1], [0, 0]]
    assert class_target(find([file], label="Edema")).kind == "binary"
