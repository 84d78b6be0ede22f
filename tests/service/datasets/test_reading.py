import unicodedata

import pytest

from agnosia.datasets.for_model import read_evaluation_samples
from agnosia.datasets.reading import read_images, read_training_data
from agnosia.errors import DataError
from layouts import MASK, files, tree, written
from support import zipped

CLEAN = {"cats": ["c1", "c2", "c3"], "dogs": ["d1", "d2"]}
PAIRS = [(label, stem) for label, stems in CLEAN.items() for stem in stems]


def each(pattern, **content):
    return files(*(pattern.format(label=label, stem=stem) for label, stem in PAIRS), **content)


def rows(header, pattern):
    ticks = {"cats": "1, 0", "dogs": "0, 1"}
    lines = (pattern.format(label=x, stem=stem, ticks=ticks[x]) for x, stem in PAIRS)
    return "\n".join([header, *lines])


LAYOUTS = {
    "clean": each("{label}/{stem}.png"),
    "doubled, as downloads unzip": each("training_set/training_set/{label}/{stem}.png")
    | each("test_set/test_set/{label}/t{stem}.png"),
    "seg_train beside seg_pred": each("seg_train/seg_train/{label}/{stem}.png")
    | each("seg_test/seg_test/{label}/t{stem}.png")
    | each("seg_pred/seg_pred/p{stem}.png"),
    "train beside loose samples": each("train/{label}/{stem}.png") | files("single/x.png"),
    "wrapped splits": each("pets/v2/train/{label}/{stem}.png") | files("pets/v2/test/cats/t.png"),
    "a doubled wrapper": each("Pets/Pets/{label}/{stem}.png"),
    "in images/": each("images/{label}/{stem}.png") | {"README": "Pets"},
    "images/ in each class": each("{label}/images/{stem}.png")
    | each("{label}/masks/{stem}.png", content=MASK),
    "splits within classes": each("{label}/train/{stem}.png") | each("{label}/test/t{stem}.png"),
    "unlabelled val": each("train/{label}/{stem}.png") | files("val/images/v.png", "test/t.png"),
    "val with another class": each("train/{label}/{stem}.png")
    | files("val/foxes/v.png", "test/cats/t.png"),
    "a folder of masks": each("{label}/{stem}.png") | each("MASK/{stem}.png", content=MASK),
    "masks beside images": each("{label}/{stem}.jpg") | each("{label}/{stem}.png", content=MASK),
    "masks by name": each("{label}/{stem}.png") | each("{label}/{stem}_mask.png", content=MASK),
    "boxes beside class folders": each("train/images/{label}/{stem}.png")
    | each("train/annotations/{stem}.xml", content="<annotation/>"),
    "a column a class": each("train/{stem}.png")
    | {"train/_classes.csv": rows("filename, cats, dogs", "{stem}.png, {ticks}")}
    | {"test/t.png": MASK, "test/_classes.csv": "filename, cats, dogs\nt.png, 1, 0"},
    "metadata.csv": each("train/{stem}.png")
    | {"train/metadata.csv": rows("file_name,label", "{stem}.png,{label}")},
    "metadata.jsonl": each("{stem}.png")
    | {"metadata.jsonl": rows("", '{{"file_name": "{stem}.png", "label": "{label}"}}')},
    "a competition": each("train_images/{stem}.png")
    | files("test_images/t1.png", "test_images/t2.png")
    | {"train.csv": rows("id,breed", "{stem},{label}"), "test.csv": "id\nt1\nt2"}
    | {"sample_submission.csv": "id,breed\nt1,cats\nt2,cats"},
    "one name in two splits": each("train/{stem}.png")
    | each("test/{stem}.png", content=MASK)
    | {"Training_set.csv": rows("filename,label", "{stem}.png,{label}")},
    "a list for each split": each("images/{stem}.png")
    | files("images/t.png")
    | {"train.txt": rows("", "images/{stem}.png {label}"), "test.txt": "images/t.png cats"},
    "a column of splits": each("images/{stem}.png")
    | files("images/t.png")
    | {"all.csv": rows("path,set,label\nt.png,test,cats", "{stem}.png,train,{label}")},
    "batches with a list": files("part1/c1.png", "part1/d1.png", "part2/c2.png", "part2/c3.png")
    | files("part2/d2.png")
    | {"labels.csv": rows("image,class", "{stem}.png,{label}")},
    "a list that repeats the folders": each("{label}/{stem}.png")
    | {"index.csv": "file,label\ncats/c1.png,0\ndogs/d1.png,1"},
    "a list of something else": each("{label}/{stem}.png")
    | {"credits.csv": "file,author\nc1.png,A\nc2.png,B\nd1.png,A"},
    "sorted batches with a list": each("batch of {label}/{stem}.png")
    | {"labels.csv": rows("image,class", "{stem}.png,{label}")},
    "splits under longer names": each("pets_train/{label}/{stem}.png")
    | each("pets_test/{label}/t{stem}.png"),
    "classes beside test/": each("{label}/{stem}.png") | files("test/cats/t.png"),
    "classes beside a flat test/": each("{label}/{stem}.png") | files("test/t.png"),
    "a numbered index": each("pets-2/images/{label}/{stem}.png")
    | {"pets-2/images.txt": "1 cats/c1.png\n2 cats/c2.png\n3 dogs/d1.png"},
    "masks named after their images": each("{label}/{stem}.png") | each("masks/{stem}.png"),
    "two spellings": files("cats/c1.png", "cats/c2.png", "Cats/c3.png")
    | files("dogs/d1.png", "dogs/d2.png"),
}


def saved(tmp_path, contents, form):
    if form == "folder":
        return written(tmp_path / "data", contents)
    names = {
        "zip": contents,
        "Windows zip": {f"My data/{n}".replace("/", "\\"): c for n, c in contents.items()},
        "macOS zip": {f"data/{n}": c for n, c in contents.items()}
        | {f"__MACOSX/data/._{n}": "junk" for n in contents}
        | {"data/": "", "data/.DS_Store": "junk"},
    }
    return written(tmp_path, {"data.zip": zipped(names[form])}) / "data.zip"


def stems_by_class(samples):
    found = {}
    for sample in samples:
        found.setdefault(sample.label, []).append(sample.file_name.split(".")[0])
    return {label: sorted(stems) for label, stems in found.items()}


def labels(samples):
    return [sample.label for sample in samples]


@pytest.mark.parametrize("form", ["folder", "zip", "Windows zip", "macOS zip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_images_of_the_clean_folder(tmp_path, layout, form):
    dataset = read_training_data(saved(tmp_path, LAYOUTS[layout], form))
    assert (stems_by_class(dataset.samples), dataset.background) == (CLEAN, [])


def test_folders_are_read_as_people_keep_them(tmp_path):
    decomposed = unicodedata.normalize("NFD", "äpple")
    tree(tmp_path, "red apple/A.JPG", "red apple/day 2/no extension", f"{decomposed}/1.heic")
    tree(tmp_path, "猫/1.png", ".DS_Store", "猫/._1.png", "猫/Thumbs.db", "__MACOSX/猫/._1.png")
    written(tmp_path, {".git/x": "", "notes.txt": "hi"} | files("loose.png"))
    (tmp_path / "empty").mkdir()
    (tmp_path / "猫/loop").symlink_to(tmp_path)
    (tmp_path / "猫/self.png").symlink_to("self.png")
    (tmp_path / "猫/gone.png").symlink_to("nowhere")
    dataset = read_training_data(tmp_path)
    assert labels(dataset.samples) == ["red apple", "red apple", "äpple", "猫"]
    assert dataset.samples[1].folder == "day 2"
    reasons = {one.name.removeprefix(f"{tmp_path}/"): one.reason for one in dataset.left_out}
    assert "not an image" in reasons["notes.txt"]
    assert "no class folder" in reasons["loose.png"]
    assert "empty" in reasons["empty"]
    assert "cannot be opened" in reasons["猫/self.png"]
    assert "cannot be opened" in reasons["猫/gone.png"]


@pytest.mark.parametrize("wrapper", ["", "unzipped/"])
@pytest.mark.parametrize(
    ("splits", "training", "testing"),
    [
        (["train", "val", "test"], {"train", "val"}, {"test"}),
        (["Training", "Validation"], {"Training"}, {"Validation"}),
        (["train"], {"train"}, {"train"}),
    ],
)
def test_a_split_layout_is_never_read_as_classes(tmp_path, wrapper, splits, training, testing):
    tree(tmp_path, *(f"{wrapper}{split}/{c}/{split}" for split in splits for c in "ab"))
    dataset = read_training_data(tmp_path)
    held_out = read_evaluation_samples(tmp_path, [], ["a", "b"])
    for samples, expected in ((dataset.samples, training), (held_out.known, testing)):
        assert set(labels(samples)) == {"a", "b"}
        assert {sample.source.name for sample in samples} == expected
    assert "train/val/test" in dataset.notes[0]
    assert "train/val/test" in held_out.remarks[0]


@pytest.mark.parametrize(
    "names",
    [
        ["bus/1", "train/1", "train/night/2"],
        ["bus/day/1", "train/day/1", "train/night/2"],
        ["helmet/1", "mask/1"],
        ["helmet/image_1.jpg", "mask/image_1.jpg"],
        ["invalid/1", "valid/1"],
        ["invalid/day/1", "valid/day/1"],
        ["control/1", "test/1"],
        ["blood_test/1", "steam_train/1"],
        ["drawings/1", "photos/1"],
        ["A/1", "a/1"],
    ],
)
def test_a_class_may_have_a_name_that_elsewhere_means_something_else(tmp_path, names):
    dataset = read_training_data(tree(tmp_path, *names))
    assert labels(dataset.samples) == [name.split("/")[0] for name in names]


def test_drawings_of_faces_with_and_without_a_mask_are_classes(tmp_path):
    written(tmp_path, files("mask/1.png", "no_mask/1.png", content=MASK))
    assert read_training_data(tmp_path).counts == {"mask": 1, "no_mask": 1}


@pytest.mark.parametrize("inside", ["", "images/", "train/"])
def test_a_folder_of_loose_images_is_one_class(tmp_path, inside):
    folder = tree(tmp_path / "cat", f"{inside}1", f"{inside}2")
    assert read_training_data(folder).counts == {"cat": 2}


def test_classes_in_file_names_are_remarked_on(tmp_path):
    dataset = read_training_data(tree(tmp_path, "cat.1.jpg", "cat.2.jpg", "dog.1.jpg", "dog.2.jpg"))
    assert "begin with cat, dog" in dataset.notes[0]


def test_a_lone_folder_of_folders_is_ambiguous_unless_the_classes_are_known(tmp_path):
    tree(tmp_path, "x/a/1", "x/b/1")
    with pytest.raises(DataError, match=r"--innermost.*--one-class"):
        read_training_data(tmp_path)
    assert labels(read_training_data(tmp_path, innermost=True).samples) == ["a", "b"]
    assert labels(read_evaluation_samples(tmp_path, [], ["a", "b"]).known) == ["a", "b"]
    assert labels(read_evaluation_samples(tmp_path, [], ["x"]).known) == ["x", "x"]


def test_loose_images_beside_one_smaller_folder_are_ambiguous(tmp_path):
    folder = tree(tmp_path / "good", "1", "2", "day 2/3")
    with pytest.raises(DataError, match="--one-class"):
        read_training_data(folder)
    assert read_training_data(folder, one_class=True).counts == {"good": 3}


def test_nested_folders_are_their_outermost_class_or_by_option_their_innermost(tmp_path):
    tree(tmp_path, "Fruit/Apple/Pink-Lady/1", "Fruit/Kiwi/1", "Fruit/Red/1", "Milk/Red/1")
    outer = read_training_data(tmp_path)
    assert outer.counts == {"Fruit": 3, "Milk": 1}
    assert "--innermost" in outer.notes[0]
    inner = read_training_data(tmp_path, innermost=True)
    assert [*inner.counts] == ["Fruit Red", "Kiwi", "Milk Red", "Pink-Lady"]
    for dataset in (outer, inner):
        held_out = read_evaluation_samples(tmp_path, [], [*dataset.counts])
        assert labels(held_out.known) == labels(dataset.samples)


@pytest.mark.parametrize(
    "contents",
    [
        each("train/images/{stem}.png")
        | each("train/labels/{stem}.txt", content="0 .5 .5 .1 .1")
        | {"data.yaml": "names: [cat]"},
        each("images/train/{stem}.png") | each("labels/train/{stem}.txt", content="0 .5 .5 .1 .1"),
        each("JPEGImages/{stem}.png") | each("Annotations/{stem}.xml", content="<annotation/>"),
        each("train2017/{stem}.png") | {"annotations/instances_train2017.json": "{}"},
        each("{stem}.png") | {"a.csv": rows("filename,class,xmin,ymin", "{stem}.png,{label},1,2")},
        files("images/0.png", "images/1.png")
        | files("labels/0.txt", "labels/1.txt", content="0 1 1"),
    ],
    ids=["YOLO", "YOLO by kind", "VOC", "COCO", "CSV", "numbered YOLO"],
)
def test_detection_data_is_refused_with_what_is_needed(tmp_path, contents):
    with pytest.raises(DataError, match=r"detection data.*a folder for each class"):
        read_training_data(written(tmp_path, contents))
    assert [*read_training_data(tmp_path, one_class=True).counts] == [tmp_path.name]


def test_good_parts_train_and_their_defects_are_unknown(tmp_path):
    tree(tmp_path, "train/good/1.png", "train/good/2.png", "test/good/3.png", "test/crack/4.png")
    written(tmp_path, {"ground_truth/crack/4_mask.png": MASK})
    assert read_training_data(tmp_path).counts == {"good": 2}
    for name in ("good", "bottle"):
        samples = read_evaluation_samples(tmp_path, [], [name])
        assert stems_by_class(samples.known) == {name: ["3"]}
        assert [*map(stems_by_class, samples.unknown.values())] == [{"crack": ["4"]}]


@pytest.mark.parametrize("name", ["unknown", "Other", "_background_", "99_others"])
def test_a_folder_named_like_other_is_no_class(tmp_path, name):
    dataset = read_training_data(tree(tmp_path, "mother/1", f"{name}/1"))
    assert (labels(dataset.samples), labels(dataset.background)) == (["mother"], [name])


def test_a_background_folder_among_the_classes_is_background_only(tmp_path):
    tree(tmp_path, "a/1", "b/1", "shelf/tins/1")
    dataset = read_training_data(tmp_path, [tmp_path / "shelf"])
    assert (labels(dataset.samples), labels(dataset.background)) == (["a", "b"], ["tins"])


@pytest.mark.parametrize("one_class", [False, True])
def test_a_review_export_joins_a_folder_of_loose_images(tmp_path, one_class):
    folder = tree(tmp_path / "good", "1.jpg", "2.jpg", "good/agnosia-review-a.jpg")
    tree(folder, "background/agnosia-review-b.jpg")
    dataset = read_training_data(folder, one_class=one_class)
    assert stems_by_class(dataset.samples) == {"good": ["1", "2", "agnosia-review-a"]}
    assert stems_by_class(dataset.background) == {"background": ["agnosia-review-b"]}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_review_export_joins_any_layout(tmp_path, layout):
    export = files(*(f"{x}/agnosia-review-{x}.jpg" for x in ("cats", "foxes", "background")))
    dataset = read_training_data(written(tmp_path, LAYOUTS[layout] | export))
    assert (dataset.counts, len(dataset.background)) == ({"cats": 4, "dogs": 2, "foxes": 1}, 1)


def test_missing_and_empty_paths_are_refused(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        read_images(tmp_path / "nothing")
    with pytest.raises(DataError, match="no images"):
        read_images(tmp_path)
    with pytest.raises(DataError, match=r"Give .*train.zip itself"):
        read_training_data(written(tmp_path, {"train.zip": zipped(files("a/1.png"))}))
