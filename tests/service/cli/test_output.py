import os
import shutil

import pytest

from agnosia.model.bundle import digits_path
from support import SEVEN, run


@pytest.mark.parametrize("options", [["--csv"], []])
def test_redirected_output_is_utf_8_under_a_windows_code_page(tmp_path, options):
    file = shutil.copy(SEVEN, tmp_path / "七é.png")
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = run("classify", digits_path(), file, *options, env=windows, encoding="utf-8")
    assert str(file) in done.stdout
