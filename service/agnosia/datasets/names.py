"""What the names of files and folders mean, and which names a folder may have."""

import os
import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

_CLUTTER = {
    *("__macosx", "icon\r", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "lost+found"),
    *("$recycle.bin", "system volume information"),
}
_CONTENTS = r"(sets?|data(set)?|images?|imgs?|photos|pictures|files|split)"
_SPLIT_WORDS = dict(
    zip(
        SPLITS,
        (r"train(ing|val)?", r"(val|valid|validation|dev)", r"(test(ing)?|eval(uation)?)"),
        strict=True,
    )
)
_SPLIT_FOLDERS = {
    split: re.compile(rf"((seg|{_CONTENTS})[ _-]?)?{word}([ _-]?{_CONTENTS})?[ _-]?\d*", re.I)
    for split, word in _SPLIT_WORDS.items()
}
_CONTAINER = re.compile(rf"(jpeg|all|raw)?[ _-]?{_CONTENTS}|unlabell?ed", re.I)
_BACKGROUND = re.compile(
    r"[_\W\d]*(unknown|other|background|negative|misc|miscellaneous|none)s?[_\W]*", re.I
)
_FORBIDDEN_IN_NAMES = re.compile(r'[/\\:*?"<>|\x00-\x1f\x7f\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]) *(\..*)?", re.I)
_MAX_NAME_BYTES = 200  # File systems allow 255, and a suffix may still be added.


def readable_name(name: str) -> str:
    """Return a file's name as valid Unicode, spelled the same on macOS as elsewhere."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def is_clutter(name: str) -> bool:
    """Tell whether a file or folder is one that systems leave among people's images."""
    return name.startswith(".") or name.lower() in _CLUTTER


def means_background(name: str) -> bool:
    """Tell whether a label, such as `other` or `_background_`, stands for none of the classes."""
    return _BACKGROUND.fullmatch(name) is not None


def is_container(folder: str) -> bool:
    """Tell whether a folder's name, such as `images`, says nothing of what its images show."""
    return _CONTAINER.fullmatch(folder) is not None


def split_named(name: str) -> Split | None:
    """Return the split that a whole name such as `training_set` or `val2017` stands for."""
    return next((split for split, form in _SPLIT_FOLDERS.items() if form.fullmatch(name)), None)


def split_mentioned(name: str) -> Split | None:
    """Return the split that is a word of a name such as `train_labels.csv`."""
    return next(filter(None, map(split_named, re.split(r"[\W_]+", name))), None)


def without_split(name: str) -> str:
    """Return what `shop_train` and `shop_test` have in common."""
    return " ".join(word for word in re.split(r"[\W_]+", name.casefold()) if not split_named(word))


def spelling_key(label: str) -> str:
    """Return what the spellings of one class share. `A` and `a` differ, as letters to recognise."""
    plain = " ".join(unicodedata.normalize("NFKC", label).split())
    return plain if len(plain) == 1 else plain.casefold().removesuffix(".")


def safe_name(text: str) -> str:
    """Return the nearest name that a file or folder can have on Linux, macOS and Windows.

    It is one that the reader does not skip as clutter.
    """
    name = _FORBIDDEN_IN_NAMES.sub("_", unicodedata.normalize("NFC", text)).strip(". ")
    name = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore").rstrip(". ")
    return f"_{name}" if not name or _WINDOWS_DEVICE.fullmatch(name) or is_clutter(name) else name


def folder_names(labels: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """Give each label a safe folder name of its own, even where letter case is ignored."""
    names, used = {}, {name.casefold() for name in taken}
    for label in sorted(set(labels), key=lambda label: (safe_name(label) != label, label)):
        name = safe_name(label)
        while name.casefold() in used:
            name += "_"
        used.add(name.casefold())
        names[label] = name
    return names
