import struct
import subprocess
import sys
import threading
import zlib

import pytest
from PIL import Image

from agnosia.errors import TooLargeError
from agnosia.imaging.decoding import decode
from agnosia.imaging.memory import MemoryBudget, decoding_bytes
from agnosia.imaging.shrinking import HeavyImage
from agnosia.schemas.input_rule import InputRule
from support import encoded, wait_for

RULE = InputRule(size=32, channels=3)
SIZE = (3000, 2000)
PEAKS = """
import os, resource, sys
from agnosia.imaging.decoding import InputRule, decode
from PIL import Image
Image.init()
for file in sys.argv[1:]:
    if not os.fork():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        decode(file, InputRule(size=224, channels=3))
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024, flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of resident memory")
def test_no_format_takes_much_more_memory_than_its_header_predicts(tmp_path):
    kinds = [
        ("RGBA", "png", {}),
        ("I;16", "png", {}),
        ("P", "png", {"transparency": 0}),
        ("F", "tiff", {"compression": "tiff_adobe_deflate"}),
        ("RGB", "tiff", {"compression": "tiff_lzw", "strip_size": 2**30, "tiffinfo": {274: 6}}),
        ("RGB", "jpg", {"progressive": True, "subsampling": 0}),
        ("RGBA", "webp", {"method": 0}),
        ("RGB", "avif", {"speed": 10, "subsampling": "4:4:4"}),
    ]
    files = [tmp_path / f"{number}.{kind[1]}" for number, kind in enumerate(kinds)]
    for file, (mode, _, options) in zip(files, kinds, strict=True):
        Image.new(mode, SIZE, 1).save(file, **options)
    peaks = subprocess.check_output([sys.executable, "-c", PEAKS, *files], text=True).split()
    for file, peak in zip(files, peaks, strict=True):
        with Image.open(file) as image:
            image.draft(None, (336, 336))
            assert int(peak) < decoding_bytes(image, SIZE[0] * SIZE[1]) + 24 * 2**20, file.name


def test_an_image_past_the_budget_is_refused_from_its_header_alone():
    content = encoded(Image.new("RGBA", (8, 8)))
    header = b"IHDR" + struct.pack(">II", 15_000, 15_000) + content[24:29]
    huge = content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    for wait in (True, False):
        with pytest.raises(TooLargeError, match="1,716 MiB, and the limit is 768"):
            decode(huge, RULE, wait=wait)


def test_a_caller_that_will_not_wait_is_told_of_a_heavy_image():
    image = Image.new("RGB", (4000, 3000), "red")
    assert decode(encoded(image, "JPEG"), RULE, wait=False).width == 4000
    heavy = encoded(image, "WEBP", method=0)
    with pytest.raises(HeavyImage):
        decode(heavy, RULE, wait=False)
    assert decode(heavy, RULE).width == 4000


def test_images_share_the_budget_and_wait_when_it_is_spent():
    budget, entered = MemoryBudget(10), []

    def enter():
        with budget.reserved(5):
            entered.append(True)

    late = threading.Thread(target=enter)
    with budget.reserved(3):
        with budget.reserved(7):
            late.start()
            late.join(0.1)
            assert not entered
        wait_for(lambda: entered)
    late.join()
