import shutil
import subprocess
import sys

import pytest

from support import ROOT, Server


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_serves_outside_the_checkout_without_torch(tmp_path, way):
    def call(*command, **options):
        subprocess.run([*map(str, command)], check=True, capture_output=True, **options)

    source = tmp_path / "source"
    listed = subprocess.check_output(
        ["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in filter(lambda name: (ROOT / name).exists(), listed.splitlines()):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    if way == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path, source)
        (package,) = tmp_path.glob("*.whl")
    else:
        call("git", "init", cwd=source)
        call("git", "add", ".", cwd=source)
        call(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@localhost",
            "commit",
            "-mx",
            cwd=source,
        )
        package = f"git+file://{source}"
    call(sys.executable, "-m", "venv", tmp_path / "env")
    call(tmp_path / "env/bin/pip", "install", "--no-compile", package)
    shutil.rmtree(source)

    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))
    assert list(tmp_path.glob("env/lib/*/site-packages/agnosia/THIRD-PARTY-NOTICES.md"))
    with Server(tmp_path, command=[tmp_path / "env/bin/agnosia"], bundle=False) as server:
        assert server.classify()["label"] == "7"
        assert [server.client.get(p).status_code for p in ("/", "/console/main.js")] == [200, 200]
    shutil.rmtree(tmp_path / "env")
