import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from agnosia.datasets.for_model import read_calibration_samples, read_evaluation_samples
from agnosia.datasets.reading import read_training_data
from agnosia.errors import AgnosiaError
from layouts import PHOTO, files, written
from support import zipped

FOLDERS = ["cat", "Cat", "dog", "train", "val", "test", "images", "other", "masks", "data"]
NAMES = ["1.png", "2.jpg", "a.png", "agnosia-review-1.jpg"]
PATHS = st.builds(
    lambda folders, name: "/".join([*folders, name]),
    st.lists(st.sampled_from(FOLDERS), max_size=3),
    st.sampled_from(NAMES),
)
CELLS = st.sampled_from([*NAMES, "cat/1.png", "1", "0", "cat", "label", "train", "", '"', "\0"])
TABLES = st.lists(st.lists(CELLS, max_size=4).map(",".join), max_size=5).map("\n".join)


def outcome(path):
    try:
        dataset = read_training_data(path)
    except AgnosiaError:
        return None
    names = [sample.name for sample in dataset.samples + dataset.background]
    assert len(names) == len({*names})
    assert dataset.samples
    return dataset.counts, len(dataset.background)


@given(st.lists(PATHS, min_size=1, max_size=8), st.none() | TABLES)
def test_any_tree_is_read_as_its_zip_is_or_gets_a_message(paths, table):
    contents = files(*paths) | ({} if table is None else {"labels.csv": table})
    with tempfile.TemporaryDirectory() as name:
        folder = written(Path(name) / "shop", contents)
        inside = {f"shop/{path}": content for path, content in contents.items()}
        archive = written(Path(name), {"shop.zip": zipped(inside)}) / "shop.zip"
        assert outcome(folder) == outcome(archive)
        with suppress(AgnosiaError):
            known = read_calibration_samples([folder], [archive], ["cat", "dog"]).known
            assert {sample.label for sample in known} <= {"cat", "dog", None}
            known = read_evaluation_samples(archive, [], ["cat", "dog"]).known
            assert {sample.label for sample in known} <= {"cat", "dog"}


@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), max_size=4))
def test_a_damaged_zip_is_read_or_gets_a_message(changes):
    content = bytearray(zipped(files("cat/1.png", "dog/é", content=PHOTO[:20])))
    for at, value in changes:
        content[at % len(content)] = value
    with tempfile.TemporaryDirectory() as name:
        found = outcome(written(Path(name), {"a.zip": bytes(content)}) / "a.zip")
    assert found is None or 1 <= sum(found[0].values()) <= 2
