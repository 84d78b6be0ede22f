import ast
import subprocess
import sys
from itertools import groupby

from support import ROOT

# Three requests' first calls, at once. It prints the thread that looks up each of SciPy's modules.
FIRST_CALLS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from agnosia.calibration.thresholds import _allowed_errors
from agnosia.imaging.glyphs import _without_specks
from agnosia.serving.grouping import group_by_likeness

threads, together = [], threading.Barrier(3)

def note(event, arguments):
    if event == "import" and arguments[0].startswith("scipy"):
        threads.append(threading.get_ident())

def call(function, *arguments):
    together.wait()
    function(*arguments)

sys.addaudithook(note)
with ThreadPoolExecutor(3) as pool:
    calls = [
        pool.submit(call, _allowed_errors, 100, 0.05, 0.95, "known"),
        pool.submit(call, _without_specks, np.eye(8, dtype="f4")),
        pool.submit(call, group_by_likeness, np.eye(8, dtype="f4")),
    ]
for one in calls:
    one.result()
print(*threads)
"""


def test_threads_take_turns_at_their_first_use_of_scipy():
    threads = subprocess.check_output([sys.executable, "-c", FIRST_CALLS], text=True).split()
    turns = [thread for thread, _ in groupby(threads)]
    assert len(turns) == len(set(turns)) > 1


def test_every_import_that_a_thread_can_reach_holds_the_lock():
    def unlocked(node, in_function=False):
        if isinstance(node, (ast.Import, ast.ImportFrom)) and in_function:
            yield node.lineno
        if isinstance(node, ast.With) and ast.unparse(node.items[0]) == "one_import_at_a_time":
            return
        in_function |= isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
        for child in ast.iter_child_nodes(node):
            yield from unlocked(child, in_function)

    package = ROOT / "service/agnosia"
    commands = package / "cli"  # They import on the main thread, before any other starts.
    files = [file for file in package.rglob("*.py") if not file.is_relative_to(commands)]
    lines = [f"{file}:{n}" for file in files for n in unlocked(ast.parse(file.read_bytes()))]
    assert files
    assert lines == []
