"""Small trees of files, as datasets come."""

import numpy as np

from support import encoded

PHOTO = encoded(np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8))
MASK = encoded(np.pad(np.full((8, 8), 255, np.uint8), 12))


def files(*names, content=PHOTO):
    return dict.fromkeys(names, content)


def written(root, contents):
    for name, content in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def tree(root, *names):
    return written(root, files(*names))
