import errno
import os
import time
from contextlib import nullcontext

import pytest

from agnosia.system.files import write_atomically


def test_a_full_disk_is_reported_with_the_path_and_the_old_file_stays(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_atomically(path := tmp_path / "report.html", b"old", private=True)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=f"No space left.*{path}"):
        write_atomically(path, b"new", durable=True)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("refusals", "content"), [(3, b"new"), (100, b"old")])
def test_a_write_waits_a_while_for_a_reader_on_windows(tmp_path, monkeypatch, refusals, content):
    in_use, pauses, replace = PermissionError(errno.EACCES, "Access is denied"), [], os.replace
    in_use.winerror = 5

    def as_windows(*paths):
        if len(pauses) < refusals:
            raise in_use
        replace(*paths)

    write_atomically(path := tmp_path / "manifest.json", b"old")
    monkeypatch.setattr(os, "replace", as_windows)
    monkeypatch.setattr(time, "sleep", pauses.append)
    with nullcontext() if content == b"new" else pytest.raises(PermissionError, match=path.name):
        write_atomically(path, b"new")
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, content)]
