import shutil

import pytest

from agnosia.datasets.reading import read_images, read_training_data
from agnosia.errors import DataError
from agnosia.schemas.review import ExportList
from support import SEVEN

A, B, C = (letter * 16 for letter in "abc")


def add(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SEVEN, folder / name)
    return folder


def unzip(folder, folders, at, queue="0" * 8):
    add(folder, *(f"{name}/agnosia-review-{digest}.png" for digest, name in folders.items()))
    listed = ExportList(exported_at=at, folders=folders)
    (folder / f"agnosia-review-{queue}.json").write_text(listed.model_dump_json())


def test_one_queues_export_leaves_anothers_images_alone(tmp_path):
    add(tmp_path, "cats/1.png", "dogs/1.png")
    unzip(tmp_path, {A: "cats", B: "cats"}, 1)
    unzip(tmp_path, {B: "dogs", C: "dogs"}, 2, queue="1" * 8)
    assert read_training_data(tmp_path).counts == {"cats": 2, "dogs": 3}


def test_of_exports_unzipped_side_by_side_the_newest_counts(tmp_path):
    add(tmp_path, "cats/1.png", "dogs/1.png")
    unzip(tmp_path / "review 2", {A: "dogs"}, 2)
    unzip(tmp_path / "review", {A: "cats", B: "cats"}, 1)
    dataset = read_training_data(tmp_path)
    assert dataset.counts == {"cats": 1, "dogs": 2}
    assert len(dataset.left_out) == 2


def test_a_renamed_folder_or_file_stays_in_use(tmp_path):
    add(tmp_path, "cats/1.png", "cats/agnosia-review-tabby.png")
    unzip(tmp_path, {A: "dog"}, 1)
    (tmp_path / "dog").rename(tmp_path / "dogs")
    assert read_training_data(tmp_path).counts == {"cats": 2, "dogs": 1}
    assert len(read_images(tmp_path)) == 3


@pytest.mark.parametrize("one_class", [False, True])
def test_an_export_joins_a_one_class_folder_twice(tmp_path, one_class):
    folder = add(tmp_path / "good", "1.png", "2.png")
    unzip(folder, {A: "good", B: "good"}, 1)
    unzip(folder, {A: "good", B: "background"}, 2)
    dataset = read_training_data(folder, one_class=one_class)
    assert (dataset.counts, len(dataset.background)) == ({"good": 3}, 1)


def test_another_label_never_becomes_part_of_the_one_class(tmp_path):
    folder = add(tmp_path / "good", "monday/1.png", "tuesday/2.png")
    unzip(folder, {A: "good", B: "cracked"}, 1)
    dataset = read_training_data(folder, one_class=True)
    assert dataset.counts == {"good": 3}
    assert "Review labelled it 'cracked'" in "".join(dataset.remarks())


def test_a_background_folder_among_the_classes_follows_the_export_when_named(tmp_path):
    add(tmp_path, "cats/1.png", "dogs/1.png", "background/1.png")
    unzip(tmp_path, {A: "background", B: "background"}, 1)
    unzip(tmp_path, {A: "cats"}, 2)
    dataset = read_training_data(tmp_path, [tmp_path / "background"])
    assert (dataset.counts, len(dataset.background)) == ({"cats": 2, "dogs": 1}, 1)


def test_a_damaged_list_is_named(tmp_path):
    (add(tmp_path, "cats/1.png") / "agnosia-review-00000000.json").write_text("{")
    with pytest.raises(DataError, match=r"00000000\.json cannot be read\. Export"):
        read_training_data(tmp_path)
