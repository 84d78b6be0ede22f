"""Decide whether the data calls for local novelty."""

import numpy as np

from agnosia.datasets.samples import Sample
from agnosia.errors import DataError
from agnosia.schemas.choices import Device
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.export.backbone_graphs import backbone_graph
from agnosia_training.features.extractor import Extractor
from agnosia_training.inspection.regions import REGION_SIDE, RegionNetwork, load_region_network
from agnosia_training.methods.head.settings import settings_for_breadth
from agnosia_training.networks.backbones import Backbone

_BROAD = 0.5


def is_broad(samples: list[Sample], backbone: Backbone, device: Device, reporter: Reporter) -> bool:
    """Tell whether one class's images differ so much that each has regions of its own."""
    if len(samples) < 2:
        return False
    extractor = Extractor(backbone_graph(backbone, reporter), backbone.rule, device, reporter)
    labels = np.zeros(len(samples), np.intp)
    return settings_for_breadth(extractor.embeddings(samples), labels).floor >= _BROAD


def start_local_novelty(
    rule: InputRule, reason: str | None, reporter: Reporter
) -> RegionNetwork | None:
    """Load the region network, and say so. Without a `reason`, the user asked for it."""
    try:
        network = load_region_network(rule)
    except DataError as error:
        if reason is None:
            raise
        reporter.say(f"Local novelty: off, although {reason}. {error}")
        return None
    height, width, _ = rule.shape
    reporter.say(
        f"Local novelty: on, {f'since {reason}' if reason else 'as asked'}. Images are judged at "
        f"{width}×{height} pixels, and one strange region of {REGION_SIDE}×{REGION_SIDE} can make "
        "one unknown. --size sees smaller things, and --no-local-novelty turns this off."
    )
    return network
