"""Turn a graph's outputs into verdicts."""

import numpy as np
from pydantic import TypeAdapter

from agnosia.imaging.decoding import Decoded
from agnosia.model.bundle import Manifest
from agnosia.model.engine import Outputs
from agnosia.schemas.area import WHOLE
from agnosia.schemas.arrays import Floats, Mask
from agnosia.schemas.verdict import HeatMap, Region, Verdict

TOP = 3


_VERDICTS = TypeAdapter(list[Verdict])


def verdicts(
    outputs: Outputs,
    images: list[Decoded],
    manifest: Manifest,
    model_version: str,
    threshold: float,
    revision: int | None,
) -> list[Verdict]:
    """Judge each row of a graph's outputs."""
    rows = zip(
        (-outputs.probabilities).argsort(kind="stable")[:, :TOP].tolist(),
        outputs.probabilities.tolist(),
        outputs.magnitude.tolist(),
        outputs.score.tolist(),
        accepted(outputs.score, threshold).tolist(),
        [None] * len(images)
        if outputs.region is None
        else map(locate_region, outputs.region, images, strict=True),
        strict=True,
    )
    classes = manifest.classes
    shared = {"model": manifest.name, "model_version": model_version}
    return _VERDICTS.validate_python(  # One call builds them all, nested models included.
        [
            {
                "label": classes[ranks[0]] if known else None,
                "unknown": not known,
                "closest": classes[ranks[0]],
                "probability": probabilities[ranks[0]],
                "magnitude": magnitude,
                "score": score,
                "threshold": threshold,
                "top": [{"label": classes[i], "probability": probabilities[i]} for i in ranks],
                "region": region,
                "calibration": revision,
                **shared,
            }
            for ranks, probabilities, magnitude, score, known, region in rows
        ]
    )


def locate_region(box: Floats, image: Decoded) -> Region:
    """Place a box, given in shares of the graph's input, on the judged part of the original."""
    size = np.array([image.width, image.height])
    first, last = (np.reshape(image.area, (2, 2)) * size).round().astype(int)
    start, end = np.reshape(image.shown, (2, 2))
    corners = ((start + box.reshape(2, 2) * (end - start)) * size).round().astype(int)
    near = corners[0].clip(first, last - 1)
    (x, y), (width, height) = near, corners[1].clip(near + 1, last) - near
    return Region(x=x, y=y, width=width, height=height)


def locate_heat(heat: Floats, image: Decoded) -> HeatMap:
    """Place a grid that covers the graph's input on the original."""
    box = locate_region(np.array(WHOLE, np.float32), image)
    return HeatMap(**dict(box), values=heat.astype(float).round(3).tolist())


def accepted(scores: Floats, threshold: float) -> Mask:
    """The one rule: an image is known iff its score exceeds the threshold."""
    return scores > np.float64(threshold)
