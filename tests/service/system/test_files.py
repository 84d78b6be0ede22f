import errno
import os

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
