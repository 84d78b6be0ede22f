"""A hand-built bundle with a heat map: it knows dark images, and finds bright spots strange."""

import numpy as np
import onnx.parser
from PIL import Image

from agnosia.model.bundle import Bundle, Graph, digits_path
from agnosia.schemas.input_rule import InputRule

RULE = InputRule(size=96, height=64, channels=1)

# A cell of 4×4 pixels has a heat of its brightness ÷ 100, and the score is 3 less the highest heat.
_GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
spots (uint8[N, 64, 96, 1] pixels) => (
    float[N, 1] probabilities, float[N] magnitude, float[N] score, float[N, 384] embedding,
    float[N, 4] region, float[N, 16, 24] heat
) <
    float hundredth = {0.01}, float three = {3}, int64 columns = {24}, int64[1] second = {1},
    float[4] cells = {24, 16, 24, 16}, float[4] corner = {0, 0, 1, 1}
> {
    floats = Cast<to = 1>(pixels)
    planes = Transpose<perm = [0, 3, 1, 2]>(floats)
    pooled = AveragePool<kernel_shape = [4, 4], strides = [4, 4]>(planes)
    scaled = Mul(pooled, hundredth)
    heat = Squeeze(scaled, second)
    embedding = Flatten(heat)
    peak = ReduceMax(embedding, second)
    probabilities = Softmax(peak)
    highest = Squeeze(peak, second)
    score = Sub(three, highest)
    magnitude = Identity(score)
    place = ArgMax<axis = 1>(embedding)
    x = Mod(place, columns)
    y = Div(place, columns)
    edges = Concat<axis = 1>(x, y, x, y)
    near = Cast<to = 1>(edges)
    box = Add(near, corner)
    region = Div(box, cells)
}
"""


def save_spot_finder(path, **rule):
    """Its threshold of 2 rejects any image with a cell brighter than 100."""
    graph = onnx.parser.parse_model(_GRAPH).SerializeToString()
    digits = Bundle.load(digits_path()).manifest
    calibration = digits.graphs["fp32"].calibration.model_copy(update={"threshold": 2.0})
    entry = Graph.describe(graph, calibration, digits.graphs["fp32"].samples)
    fields = {"name": "spots", "classes": ["good"], "fingerprints": None}
    fields |= {"input": RULE.changed(**rule), "graphs": {"fp32": entry}}
    Bundle(digits.model_copy(update=fields), {"fp32": graph}).save(path)
    return path


def plate(spot=None, size=(320, 320), seed=0):
    """Draw a dark, grainy plate, with a grey square of 40 pixels whose corner is at `spot`."""
    grain = np.random.default_rng(seed).integers(10, 50, (8, 8), np.uint8)
    image = Image.fromarray(grain).resize(size)
    if spot:
        image.paste(200, (*spot, spot[0] + 40, spot[1] + 40))
    return image


def tinted_centre(image):
    """Return the centre of what is not grey, as shares of the image, or None."""
    red, _, blue = np.asarray(image.convert("RGB"), int).transpose(2, 0, 1)
    rows, columns = np.nonzero(red - blue > 60)
    return (columns.mean() / image.width, rows.mean() / image.height) if len(rows) else None
