import re
import resource
import struct
import zipfile
import zlib
from pathlib import Path

import psutil
from PIL import Image

from support import SEVEN, encoded, wait_for, zipped


def test_a_200_mp_photo_passes_and_bombs_are_refused_under_a_memory_cap(own_server):
    server = own_server
    server.classify()
    worker = psutil.Process(server.workers[0])
    cap = worker.memory_info().data + 350 * 2**20
    worker.rlimit(resource.RLIMIT_DATA, (cap, cap))

    with Image.open(SEVEN) as seven:
        photo = encoded(seven.resize((16_320, 12_240), Image.Resampling.NEAREST), "JPEG")
    assert server.classify(photo)["label"] == "7"

    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + SEVEN.read_bytes()[24:29]
    png = (
        SEVEN.read_bytes()[:12]
        + header
        + struct.pack(">I", zlib.crc32(header))
        + SEVEN.read_bytes()[33:]
    )
    assert server.client.post("/classify", content=png).status_code == 413
    within_the_limit = encoded(Image.new("P", (15_000, 15_000)))
    assert "fit in memory" in server.client.post("/classify", content=within_the_limit).text

    archive = zipped({"huge.png": bytes(400 * 2**20)}, zipfile.ZIP_DEFLATED)
    response = server.admin.post(
        "/admin/calibrations", files={"known": archive}, data={"max_false_reject": "0.1"}
    )
    assert (response.status_code, "huge.png: It is past 128 MiB" in response.text) == (422, True)
    assert server.classify()["label"] == "7"
    assert len(server.workers) == 1


def test_a_small_file_of_very_many_deep_pixels_keeps_the_worker_under_its_bound(own_server):
    def mebibytes(field):
        status = Path(f"/proc/{own_server.workers[0]}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", status)[1]) // 1024

    content = encoded(Image.new("I;16", (15_800, 15_800)), compress_level=1)
    assert own_server.classify(content)["unknown"]
    assert mebibytes("VmHWM") < 1400
    wait_for(lambda: mebibytes("VmRSS") < 400)
