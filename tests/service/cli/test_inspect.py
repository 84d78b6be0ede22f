import json
import subprocess
import sys

from layouts import tree, written
from support import run


def test_inspect_shows_classes_background_and_what_is_left_out(tmp_path):
    tree(tmp_path, "cat/1.png", "cat/2.png", "dog\x1b[2J/1.png", "other/1.png")
    written(tmp_path, {"cat/notes.txt": "hi"})
    account = json.loads(run("inspect", tmp_path, "--json").stdout)
    assert [*account][:4] == ["classes", "background", "left_out", "notes"]
    assert (account["classes"], account["background"]) == ({"cat": 2, "dog\x1b[2J": 1}, 1)
    assert [one["name"] for one in account["left_out"]] == [f"{tmp_path}/cat/notes.txt"]
    assert "'other' is used as background" in account["notes"][0]
    assert run("inspect", tmp_path).stdout.splitlines()[:5] == [
        "Layout: a folder for each class.",
        "3 images in 2 classes:",
        "  2  cat",
        r"  1  dog\x1b[2J",
        "Background: 1 image.",
    ]


def test_data_that_cannot_be_used_gets_an_error_and_no_json(tmp_path):
    done = run("inspect", tree(tmp_path, "x/a/1.png", "x/b/1.png"), "--json", status=1)
    assert (done.stdout, "--innermost" in done.stderr) == ("", True)


def test_inspect_needs_no_torch(tmp_path):
    program = "import sys; sys.modules['torch'] = None; from agnosia.cli import main; main()"
    command = [sys.executable, "-c", program, "inspect", tree(tmp_path, "a/1.png", "b/1.png")]
    assert "2 images in 2 classes" in subprocess.check_output(command, text=True)
