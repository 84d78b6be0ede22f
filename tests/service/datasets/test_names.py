import ntpath
from pathlib import PureWindowsPath

from hypothesis import example, given
from hypothesis import strategies as st

from agnosia.datasets.names import folder_names, is_clutter, safe_name


@given(st.lists(st.text(st.characters() | st.sampled_from('aA./\\: "'), max_size=300), max_size=5))
@example(["CON", "nul.txt", "a.", "a", "A", "..", "", "Thumbs.db", "Unknown", "猫" * 200, "C:"])
def test_any_labels_get_folders_of_their_own_on_any_system(labels):
    names = [*folder_names(labels, taken=["unknown"]).values()]
    assert len({name.casefold() for name in names} - {"unknown"}) == len({*labels})
    for name in names:
        assert ntpath.basename(name) == name == name.rstrip(". ")
        assert not {*name} & {*'<>:"|?*\0\n'}
        assert not is_clutter(name)
        assert PureWindowsPath(name).stem.upper() not in ("CON", "NUL")
        assert 0 < len(name.encode()) <= 255


def test_a_name_that_is_safe_stays_as_it_is():
    assert safe_name("Café au lait (2%)") == "Café au lait (2%)"
    assert folder_names(["a/b", "a_b"]) == {"a_b": "a_b", "a/b": "a_b_"}
