import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agnosia.datasets.reading import read_training_data
from agnosia.errors import DataError
from layouts import tree, written

EXPECTED = {"001.png": "cat", "002.png": "Café", "003.png": "cat"}


@pytest.fixture
def folder(tmp_path):
    return tree(tmp_path, *(f"images/{name}" for name in EXPECTED))


def read(folder, text, target="labels.csv", **options):
    return read_training_data(written(folder, {"labels.csv": text}) / target, **options)


def labels(dataset):
    return {sample.file_name: sample.label for sample in dataset.samples}


@pytest.mark.parametrize("target", ["labels.csv", "."])
@pytest.mark.parametrize(
    "text",
    [
        "file,label\nimages/001.png,cat\nimages/002.png,Café\nimages/003.png,cat",
        "\ufeffFile Name;LABEL\r\n001.PNG;cat\r\n;\r\n\r\n002.png;Cafe\u0301\r\n003.png; cat \r\n",
        "sep=;\nMy labels, March\n\nDatei;Klasse;\n001.png;cat;\n002.png;Café;\n003.png;cat;",
        "label\timage\rcat\tImages\\001.png\rCafé\t.\\images\\002.png\rcat\tC:\\me\\images\\003.png",
        "001,cat\n002,Café\n003,cat",
        "id,class\n1.0,cat\n2.0,Café\n3.0,cat",
        "id,class\n1,cat\n2,Café\n3,cat",
        ",path,width,class_id,class_name\n1,003.png,9,0,cat\n2,001.png,9,0,cat\n3,002.png,8,1,Café",
        "filename, cat, Café, Unlabeled\n001.png, 1, 0, 0\n002.png, 0, 1.0, 0\n003.png, TRUE, , 0",
        "file,label\n001.png,['cat']\n002.png,['Café']\n003.png,cat\n003.png,cat",
    ],
    ids=range(10),
)
def test_a_list_is_read_as_people_save_it(folder, text, target):
    dataset = read(folder, text, target)
    assert (labels(dataset), dataset.left_out) == (EXPECTED, [])


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("004.png,cat|Café", "several labels"),
        ('004.png,"cat, dog"', "several labels"),
        ("004.png,cat,Café", "several labels"),
        ("004.png,cat\n004.png,Café", "several labels"),
        ("004.png,", "no label"),
        ("004.png,NaN", "no label"),
        ("", "in no label list"),
    ],
)
def test_a_row_that_cannot_be_used_is_listed(folder, row, reason):
    rows = "".join(f"{name},{label}\n" for name, label in EXPECTED.items())
    dataset = read(tree(folder, "images/004.png"), f"file,label\ngone.png,cat\n{rows}{row}", ".")
    assert labels(dataset) == EXPECTED
    missing, unused = dataset.left_out
    assert (missing.name, "missing" in missing.reason) == ("gone.png", True)
    assert (Path(unused.name).name, reason in unused.reason) == ("004.png", True)


def test_a_row_with_several_ticks_is_listed(folder):
    dataset = read(folder, "file,a,b\n001.png,1,0\n002.png,0,1\n003.png,1,1")
    assert labels(dataset) == {"001.png": "a", "002.png": "b"}
    assert "several labels" in dataset.left_out[0].reason


def test_one_odd_cell_does_not_spoil_a_column_of_ticks(folder):
    dataset = read(folder, "file,a,b\n001.png,1,0\n002.png,0,1\n003.png,#REF!,0")
    assert labels(dataset) == {"001.png": "a", "002.png": "b"}


def test_a_list_given_by_itself_may_point_anywhere(folder):
    text = f"file,label\n../images/001.png,cat\n{folder}/images/002.png,dog"
    dataset = read_training_data(written(folder, {"lists/a.csv": text}) / "lists/a.csv")
    assert labels(dataset) == {"001.png": "cat", "002.png": "dog"}


def test_row_numbers_are_not_taken_for_numbered_files(tmp_path):
    text = ",file,label\n0,2.png,a\n1,9.png,b\n2,1.png,c"
    dataset = read(tree(tmp_path, "0.png", "1.png", "2.png"), text, ".")
    assert labels(dataset) == {"2.png": "a", "1.png": "c"}


def test_names_and_labels_may_hold_the_spaces_that_separate_them(tmp_path):
    dataset = read(tree(tmp_path, "my 1.png", "2.png"), "my 1.png red apple\n2.png pear")
    assert labels(dataset) == {"my 1.png": "red apple", "2.png": "pear"}


def test_a_missing_file_is_not_taken_for_its_namesake(tmp_path):
    tree(tmp_path, "a/1.png", "a/2.png", "b/2.png", "b/3.png")
    dataset = read(tmp_path, "file,label\nb/1.png,x\n2.png,y\nb/3.png,z")
    assert labels(dataset) == {"3.png": "z"}
    assert [one.name for one in dataset.left_out] == ["b/1.png", "2.png"]


@pytest.mark.parametrize("target", ["labels.csv", "."])
def test_two_likely_columns_need_the_option(folder, target):
    text = "file,kind,shop\n001.png,cat,A\n002.png,Café,B\n003.png,cat,B"
    with pytest.raises(DataError, match=r"'kind', 'shop'.*--label-column"):
        read(folder, text, target)
    assert labels(read(folder, text, target, label_column="Kind")) == EXPECTED
    with pytest.raises(DataError, match="no column 'sort'"):
        read(folder, text, target, label_column="sort")


def test_a_list_that_contradicts_the_folders_needs_the_option(tmp_path):
    tree(tmp_path, "cat/1.png", "cat/2.png", "dog/3.png")
    text = "file,label\n1.png,cat\n2.png,dog\n3.png,dog"
    with pytest.raises(DataError, match=r"disagree.*--label-column"):
        read(tmp_path, text, ".")
    assert read(tmp_path, text, ".", label_column="label").counts == {"cat": 1, "dog": 2}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("file,label\n001.png,Café".encode("cp1252"), "CSV UTF-8"),
        ("", "label"),
        ("file,label\nx.png,cat", "label"),
    ],
)
def test_a_list_that_cannot_be_read_never_leaves_one_class(folder, content, cause):
    for target in ("labels.csv", "."):
        with pytest.raises(DataError, match=cause):
            read(folder, content, target)


@given(
    st.lists(st.text("abé猫,;\t\"' 1", max_size=6), min_size=3, max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_labels_survive_any_dialect(middles, delimiter, quoting):
    expected = {f"{n}.png": f"x{n}{middle}y{n}" for n, middle in enumerate(middles)}
    text = io.StringIO()
    table = csv.writer(text, delimiter=delimiter, quoting=quoting)
    table.writerows([("file", "label"), *expected.items()])
    with tempfile.TemporaryDirectory() as folder:
        assert labels(read(tree(Path(folder), *expected), text.getvalue())) == expected
