"""Drawn photos, and training on them with the smallest pretrained backbone that does the job."""

import numpy as np
from PIL import Image, ImageDraw

from agnosia import Classifier
from agnosia.system.progress import Reporter
from agnosia_training.options import Options
from agnosia_training.pipeline import train

BACKBONE = "resnet18.a1_in1k"
HTML = "<img src=x onerror=alert(1)>"
THINGS = {
    "red triangle": ("red", 3),
    "синий": ("blue", 4),
    HTML: ("green", 12),
    "yellow": ("yellow", 5),
    "purple": ("purple", 6),
}


def photos(thing, count, seed=0):
    """Draw a coloured shape, anywhere and any way up, on a grainy ground."""
    colour, corners = THINGS[thing]
    random = np.random.default_rng([seed, corners])
    for _ in range(count):
        ground = random.normal(random.uniform(120, 230, 3), 12, (24, 32, 3)).clip(0, 255)
        image = Image.fromarray(ground.astype(np.uint8)).resize((160, 120))
        circle = (*random.uniform((60, 45), (100, 75)), random.uniform(28, 45))
        ImageDraw.Draw(image).regular_polygon(circle, corners, random.uniform(0, 360), colour)
        yield image


def album(root, counts):
    for thing, count in counts.items():
        (root / thing).mkdir(parents=True, exist_ok=True)
        for number, image in enumerate(photos(thing, count)):
            image.save(root / thing / f"IMG {number}.JPG", "JPEG")
    return root


def fit(root, **options):
    out = root.with_name("model")
    outcome = train(
        Options(
            **{"known": root, "out": out, "backbone": BACKBONE, "size": 96, "precision": "fp32"}
            | options
        ),
        Reporter(),
    )
    return Classifier.load(out), "\n".join(outcome.summary)


def share(model, thing, label):
    return np.mean(
        [verdict.label == label for verdict in model.classify_many(photos(thing, 40, 1))]
    )
