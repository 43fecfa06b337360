import made
import pandas as pd
import pytest

import scanfit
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
    labels = ["1", "1.0", "1.00e+00", "Normal", "normal ", "Normal", "None", "NA"]
    file = made.table(tmp_path, [f"{n}.png,{label}" for n, label in enumerate(labels)])
    assert class_target(find([file])).classes == ("1", "NA", "None", "Normal")


def test_all_bad_rows_are_named_together(tmp_path):
    file = made.table(tmp_path, ["a.png,x", "b.png,", "gone.png,x", "a.png,y"])
    (tmp_path / "gone.png").unlink()
    message = r"(?s)label is empty.*row 3.*does not exist.*row 4 \(gone.png.*labels.*row 5.*row 2"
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


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_accents_survive_any_usual_encoding_and_a_macs_file_names(tmp_path, encoding):
    made.table(tmp_path, ["La\u0308sion.png,x", "m.png,x"])
    text = "image;label\nLäsion.png;bösartig\nm.png;œdème\n"
    (tmp_path / "labels.csv").write_text(text, encoding=encoding)
    assert [labels for _, labels, _ in cases(tmp_path / "labels.csv")] == [
        ("bösartig",),
        ("œdème",),
    ]


def test_an_accent_or_a_full_stop_makes_no_third_class(tmp_path):
    labels = ["bénin", "bénin", "be\u0301nin", "malin", "malin", "malin."]
    file = made.table(tmp_path, [f"{n}.png,{label}" for n, label in enumerate(labels)])
    assert class_target(find([file])).classes == ("bénin", "malin")


def test_a_misspelt_label_and_an_untold_positive_class_are_pointed_out(tmp_path):
    rows = [f"{n}.png,{('gutartig', 'bösartig')[n % 2]}" for n in range(24)]
    assert "do not tell; --positive" in str(scanfit.check(made.table(tmp_path, rows)))
    found = scanfit.check(made.table(tmp_path, [*rows, "x.png,gutartg"]))
    assert "misspelt label" in [finding.kind for finding in found.findings]


@pytest.mark.parametrize("header", ["Bild,Befund", "id,level", None])
def test_the_column_whose_values_name_files_is_the_image(tmp_path, header):
    for n in range(6):
        made.save(tmp_path / f"part_{n // 3}/IMG_{n}.jpeg", made.picture(n))
    rows = [f"IMG_{n}{'' if header else '.jpeg'},{'ab'[n % 2]}" for n in range(6)]
    (file := tmp_path / "t.csv").write_text("\n".join(filter(None, [header, *rows])))
    for data in (file, tmp_path):
        assert [(name[-6], *labels) for name, labels, _ in cases(data)] == list(
            zip("012345", "ababab", strict=True)
        )


def test_a_stray_column_is_never_the_label_unasked(tmp_path):
    rows = [f"{('normal', 'ill')[n % 2]}/{n}.png,{n // 2 % 2}" for n in range(8)]
    made.table(tmp_path / "a", rows, "image,reviewed")
    with pytest.raises(ScanfitError, match=r"(?s)--label reviewed.*--task classify"):
        find([tmp_path / "a"])
    assert class_target(find([tmp_path / "a"], task="classify")).classes == ("ill", "normal")
    assert class_target(find([tmp_path / "a"], label="reviewed")).classes == ("0", "1")
    file = made.table(tmp_path / "b", [row.split("/")[1] for row in rows], "image,reviewed")
    assert scanfit.check(file).task == "none"
    rows = [f"{n}.png,{'xy'[n % 2]},{n // 2 % 2}" for n in range(8)]
    with pytest.raises(ScanfitError, match=r"(?s)--label dx.*--label biopsied"):
        find([made.table(tmp_path / "c", rows, "image,dx,biopsied")])


def test_one_1_in_each_row_makes_classes(tmp_path):
    rows = ["a.png,1.0,0.0,0.0", "b.png,0.0,1.0,0.0", "c.png,0.0,0.0,1.0"]
    target = class_target(find([made.table(tmp_path, rows, "image,MEL,NV,BCC")]))
    assert (target.kind, target.classes) == ("multiclass", ("MEL", "NV", "BCC"))


def test_uncertain_findings_are_unknown_and_blanks_are_absent(tmp_path):
    file = made.table(tmp_path, ["a.png,1,-1.0", "b.png,,1", "c.png,0,0"], "Path,mass,edema")
    manifest = find([file])
    target = class_target(manifest)
    assert target.encode(manifest.cases).tolist() == [[1, 0], [0, 1], [0, 0]]
    assert target.known(manifest.cases).tolist() == [[1, 0], [1, 1], [1, 1]]
    assert "1 empty cells among the findings count as absent" in manifest.findings[0].text
    for options in ({"label": "edema"}, {"positive": ("edema",)}):
        assert [name[-5] for name, *_ in cases(file, **options)] == ["b", "c"]


def test_a_finding_that_a_site_did_not_record_is_unknown_there(tmp_path):
    tables = [
        made.table(tmp_path / "a", ["1.png,1,1", "2.png,0,0"], "image,mass,edema"),
        made.table(tmp_path / "b", ["1.png,1,1", "2.png,0,0"], "image,Edema,hernia"),
        made.table(tmp_path / "c", ["1.png,1", "2.png,0"], "image,Mass"),
    ]
    manifest = find(tables)
    target = class_target(manifest)
    assert [name.lower() for name in target.classes] == ["mass", "edema", "hernia"]
    known = [[1, 1, 0], [0, 1, 1], [1, 0, 0]]
    assert target.encode(manifest.cases)[::2].tolist() == known
    assert target.known(manifest.cases)[1::2].tolist() == known


def test_uncertain_findings_train_and_another_site_is_evaluated_by_name(tmp_path):
    rows = [f"{n}.png,{n % 2},{-1 if n % 5 == 0 else n // 2 % 2}" for n in range(60)]
    table = made.table(tmp_path / "a", rows, "image,mass,edema")
    run = scanfit.train(table, out=tmp_path / "run", **made.QUICK)
    unsure = run.predictions["image"].str.contains(r"[05]\.png")
    assert list(run.predictions["known_edema"]) == list(~unsure)
    other = made.table(tmp_path / "b", [f"{n}.png,0,{n % 2}" for n in range(90)], "image,cyst,Mass")
    found = scanfit.evaluate(run, other, out=tmp_path / "out").metrics["test_all"]["classes"]
    assert found["edema"]["specificity"]["value"] is None
    assert found["mass"]["auc"]["value"] is not None


def test_a_table_for_each_split_and_one_of_patients_are_read_together(tmp_path):
    made.table(tmp_path, [f"im/{n}.png,{n % 2}" for n in range(4)], name="train.csv")
    made.table(tmp_path, [f"im/{n}.png,{n % 2}" for n in range(4, 6)], name="test_labels.csv")
    (tmp_path / "who.csv").write_text("\n".join(["id,patient", *(f"{n},P{n}" for n in range(6))]))
    found = [(case.split, case.patient) for case in find([tmp_path]).cases]
    assert found == [("train" if n < 4 else "test", f"P{n}") for n in range(6)]
    made.table(tmp_path, ["im/0.png,1", "im/1.png,1"], name="second opinion.csv")
    with pytest.raises(ScanfitError, match=r"(?s)different labels.*second opinion"):
        find([tmp_path])


def pictures(root, names):
    for number, name in enumerate(names):
        made.save(root / name, made.picture(number))


def labels_by_path(root, data=None, **options):
    found = find([data or root], **options).cases
    return {case.image.name.removeprefix(f"{root}/"): "|".join(case.labels) for case in found}


@pytest.mark.parametrize(
    "tables",
    [
        {"train.csv": "id,label\n1,a\n2,b", "test.csv": "id,label\n1,b\n2,a"},
        {"train/t.csv": "id,label\n1,a\n2,b", "test/t.csv": "id,label\n1,b\n2,a"},
        {"t.csv": "id,label,set\n1,a,Training\n2,b,Training\n1,b,test\n2,a,test"},
        {"train.txt": "train/1.png a\ntrain/2.png b", "test.txt": "test/1.png b\ntest/2.png a"},
    ],
)
def test_numbers_that_start_anew_in_each_split_keep_their_own_labels(tmp_path, tables):
    right = {"train/1.png": "a", "train/2.png": "b", "test/1.png": "b", "test/2.png": "a"}
    pictures(tmp_path, right)
    for name, text in tables.items():
        (tmp_path / name).write_text(text)
    assert labels_by_path(tmp_path) == right


def test_a_name_in_two_splits_stops_where_nothing_tells_which_is_meant(tmp_path):
    pictures(tmp_path, ["train/1.png", "train/2.png", "test/1.png"])
    (tmp_path / "labels.csv").write_text("id,label\n1,a\n2,b")
    with pytest.raises(ScanfitError, match=r"Several files.*row 2"):
        find([tmp_path])


def test_a_table_of_ids_needs_no_header(tmp_path):
    pictures(tmp_path, [f"{plane}/00{n}.png" for plane in ("axial", "coronal") for n in range(4)])
    (tmp_path / "tears.csv").write_text("\n".join(f"00{n},{n % 2}" for n in range(4)))
    assert list(labels_by_path(tmp_path).values()) == list("01010101")


def test_a_column_for_each_side_gives_two_images_of_one_patient(tmp_path):
    pictures(tmp_path, [f"{n}.png" for n in range(8)])
    rows = [f"{n}.png,{n + 4}.png,{'ab'[n % 2]},{'ab'[n // 2]}" for n in range(4)]
    (file := tmp_path / "t.csv").write_text("\n".join(["left,right,dx,right grade", *rows]))
    found = cases(file, label="dx")
    assert [labels for _, labels, _ in found] == [(label,) for label in "aabbaabb"]
    assert len({patient for *_, patient in found}) == 4
    right = labels_by_path(tmp_path, file, label="right grade")
    assert right == {"4.png": "a", "5.png": "a", "6.png": "b", "7.png": "b"}


@pytest.mark.parametrize("cell", ["1?", "#VALUE!", "maybe"])
def test_a_mistyped_cell_never_drops_its_finding(tmp_path, cell):
    rows = [f"{n}.png,{n % 2},{n // 2 % 2},{n // 4}" for n in range(8)]
    file = made.table(tmp_path, [*rows, f"x.png,NA,\u22121,{cell}"], "image,mass,edema,cyst")
    with pytest.raises(ScanfitError, match=r"row 10 \(`cyst`"):
        find([file])


def test_columns_of_0_and_1_are_not_the_findings_unasked_beside_one_of_names(tmp_path):
    rows = [f"{n}.png,{'abc'[n % 3]},{n % 2},{n // 4},1" for n in range(8)]
    with pytest.raises(ScanfitError, match=r"(?s)--label kind.*--label smoker,diabetic") as error:
        find([made.table(tmp_path, rows, "image,kind,smoker,diabetic,alive")])
    assert "--label alive" not in str(error.value)


def test_a_list_of_metadata_gives_patients_and_no_label(tmp_path):
    rows = [f"{n}.png,P{n // 2},{('chest', 'thorax')[n % 2]},{n % 3}" for n in range(8)]
    file = made.table(tmp_path, rows, "file,Patienten-ID,Study Description,subset id")
    found = scanfit.check(file)
    assert (found.task, found.patients) == ("none", 4)


def test_a_column_that_repeats_the_class_folders_needs_no_choice(tmp_path):
    rows = [f"{kind}/{n}.png,{kind.upper()}" for n in range(3) for kind in ("cyst", "stone")]
    made.table(tmp_path, rows, "file,kind")
    assert class_target(find([tmp_path])).classes == ("cyst", "stone")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(["a", "b", "a; b"], ("a", "b")), (["a", "a; rare", "b; rare"], ("a", "a; rare", "b; rare"))],
)
def test_a_list_of_labels_is_split_where_its_parts_stand_alone(tmp_path, labels, classes):
    file = made.table(tmp_path, [f"{n}.png,{label}" for n, label in enumerate(labels)])
    assert class_target(find([file])).classes == classes


def test_splits_are_known_by_their_values_and_other_sets_are_no_splits(tmp_path):
    rows = [f"{n}.png,{n % 2},{n // 2},{n % 3},{('Train', 'Test')[n > 3]}" for n in range(6)]
    found = find([made.table(tmp_path, rows, "image,label,case,subset,usage")]).cases
    assert [(case.patient, case.split) for case in found[3:5]] == [("1", "train"), ("2", "test")]


def test_a_positive_finding_that_the_data_lacks_is_not_taken_as_absent(tmp_path):
    file = made.table(tmp_path, ["a.png,1,1", "b.png,0,0", "c.png,0,1"], "image,mass,nodule")
    assert [name[-5] for name, *_ in cases(file, positive=("effusion", "mass"))] == ["a"]
    with pytest.raises(ScanfitError, match="doesn't record effusion"):
        find([file], positive=("effusion",))
