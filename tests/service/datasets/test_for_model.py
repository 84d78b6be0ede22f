import unicodedata
import zipfile

import pytest

from agnosia.calibration.scoring import score_for_calibration
from agnosia.datasets.for_model import read_calibration_samples
from agnosia.datasets.reading import read_images, read_training_data
from agnosia.datasets.uploads import files_to_upload, find_uploaded
from agnosia.errors import AgnosiaError, ImageError
from agnosia.imaging.sources import open_encoded
from layouts import PHOTO, files, written
from support import digit_files, letter_files, save_all, zipped

CLASSES = ["Café", "kiwi"]
CAFE = unicodedata.normalize("NFD", "Café")


def as_macos_zips(contents):
    """Write the names in UTF-8 without the flag that says so."""
    stand_ins = {name: "".join(map(chr, (b % 128 for b in name.encode()))) for name in contents}
    archive = zipped({stand_ins[name]: content for name, content in contents.items()})
    for name, stand_in in stand_ins.items():
        archive = archive.replace(stand_in.encode(), name.encode())
    return archive


def uploaded(tmp_path, contents):
    paths = written(tmp_path / "upload", {str(n): c for n, c in enumerate(contents.values())})
    return find_uploaded([(name, paths / str(n)) for n, name in enumerate(contents)], 100, 2**20)


def every_interface(tmp_path, contents):
    folder = written(tmp_path / "known", contents)
    archive = as_macos_zips({f"known/{name}": content for name, content in contents.items()})
    yield [folder]
    yield [written(tmp_path, {"known.zip": archive}) / "known.zip"]
    yield uploaded(tmp_path, {"known.zip": archive})
    yield uploaded(tmp_path, contents)
    packed = {name: source.read_bytes() for name, source in files_to_upload(folder)}
    yield uploaded(tmp_path, {"known": zipped(packed)})


@pytest.mark.parametrize(
    ("names", "labels", "left_out"),
    [
        ([f"{CAFE}/1.png", "Kiwi/day 2/2.png"], ["Café", "kiwi"], []),
        (["kiwi/1.png", "other/2.png", "Pear/3.png"], ["kiwi"], ["Pear (1", "other (1"]),
        (["kiwi/1.png", "loose.png"], ["kiwi"], ["loose.png"]),
        (["monday/kiwi/1.png", f"friday/{CAFE}/2.png"], ["Café", "kiwi"], []),
        (["1.png", "monday/2.png", "unknown/3.png"], [None, None], ["unknown (1"]),
        (["train/kiwi/1.png", f"test/{CAFE}/2.png"], ["Café"], ["train (1"]),
    ],
)
def test_known_samples_are_read_alike_everywhere(tmp_path, names, labels, left_out):
    for sources in every_interface(tmp_path, files(*names)):
        samples = read_calibration_samples(sources, [], CLASSES)
        assert sorted((sample.label for sample in samples.known), key=str) == labels
        for line, name in zip(samples.left_out.not_used, left_out, strict=True):
            assert name in line


def test_a_folder_named_after_a_class_is_that_class(tmp_path):
    folder = written(tmp_path / "kiwi", files("1.png", "monday/2.png"))
    assert [s.label for s in read_calibration_samples([folder], [], CLASSES).known] == ["kiwi"] * 2


def test_an_uploaded_list_cannot_name_the_servers_files(tmp_path):
    secret = written(tmp_path, files("secret.png")) / "secret.png"
    contents = files("1.png") | {"labels.csv": f"file,label\n1.png,kiwi\n{secret},kiwi"}
    samples = read_calibration_samples(uploaded(tmp_path, contents), [], CLASSES)
    assert [(sample.name, sample.label) for sample in samples.known] == [("1.png", "kiwi")]


def test_an_image_given_as_both_kinds_is_left_out_of_both(tmp_path, digits):
    known = save_all(tmp_path / "known", digit_files(5))
    unknown = save_all(tmp_path / "unknown", [*letter_files(3), digit_files(5)[4]])
    samples = read_calibration_samples([known], [unknown], digits.classes)
    scores, left_out = score_for_calibration(digits, samples, lambda _: None)
    assert (len(scores["fp32"].known), len(scores["fp32"].unknown)) == (4, 3)
    assert left_out.known_and_unknown == [f"{known}/0004.png = {unknown}/0003.png"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped(files("a/1.png"))[:-30], "damaged zip"),
        (zipped(files("a/1.png"), zipfile.ZIP_BZIP2), "Deflate"),
        (zipped(files("a/" * 100 + "1.png")), "deep"),
        (zipped({}), "no images"),
    ],
    ids=range(4),
)
def test_a_bad_zip_names_its_fault(tmp_path, content, cause):
    with pytest.raises(AgnosiaError, match=cause):
        read_training_data(written(tmp_path, {"a.zip": content}) / "a.zip")


def test_a_damaged_member_spoils_no_other(tmp_path):
    archive = zipped({"1.png": PHOTO, "2.png": PHOTO}, zipfile.ZIP_STORED)
    damaged = archive.replace(PHOTO, PHOTO[::-1], 1)
    first, second = read_images(written(tmp_path, {"a.zip": damaged}) / "a.zip")
    with pytest.raises(ImageError, match="cannot be unpacked"):
        open_encoded(first.source)
    assert open_encoded(second.source).read() == PHOTO
