"""Choose the recipe that suits the images and the options, and run it."""

from collections import Counter
from contextlib import suppress

import numpy as np

from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import decode_thumbnail, with_depth_of
from agnosia.schemas.input_rule import InputRule
from agnosia_training.data.corpus import Files
from agnosia_training.inspection.choice import is_broad, start_local_novelty
from agnosia_training.inspection.regions import RegionNetwork
from agnosia_training.inspection.survey import DEFAULT_SIDE, inspection_rule, survey
from agnosia_training.latent.two_looks import FIRST_LOOK_SIZE
from agnosia_training.networks.backbones import Backbone, ConvolutionalBackbone
from agnosia_training.networks.catalogue import NETWORKS
from agnosia_training.networks.pretrained import (
    DEFAULT_BACKBONE,
    DEFAULT_SIZE,
    SECOND_BACKBONE,
    load_backbone,
)
from agnosia_training.options import Options
from agnosia_training.recipes.fine_tuned import fine_tune
from agnosia_training.recipes.frozen import export_and_score, fit_frozen
from agnosia_training.recipes.frozen_ensemble import train_ensemble
from agnosia_training.recipes.inspection import train_inspection
from agnosia_training.recipes.job import Job, Trained
from agnosia_training.recipes.scratch import ScratchSettings, train_from_scratch
from agnosia_training.recipes.whole_network import HoldOutTarget

# A network from scratch needs images of at most this side, and this many in a typical class.
_SMALL_SIDE, _MANY_IMAGES = 64, 200
_GLYPH_SIDE = 28
_PROBED = 64


def run_recipe(files: Files, options: Options, job: Job) -> Trained:
    if options.ensemble and (options.method != "objectosphere" or options.fine_tune):
        raise DataError("--ensemble works with --method objectosphere, and without --fine-tune.")
    if options.local_novelty and not _allows_local_novelty(options):
        raise DataError(
            "--local-novelty works with --method objectosphere on a frozen pretrained backbone, "
            "without --ensemble."
        )
    side, grey = _probe(files)
    typical = float(np.median([*Counter(sample.label for sample in files.known).values()]))
    many_small = side <= _SMALL_SIDE and typical >= _MANY_IMAGES and not options.fine_tune
    target = HoldOutTarget(options.max_false_reject, options.confidence)
    name = _network_from_scratch(options, many_small and not options.local_novelty)
    if name is None:
        return _run_pretrained(files, side <= _SMALL_SIDE, options, target, job)
    if options.fine_tune or options.local_novelty:
        option = "--fine-tune" if options.fine_tune else "--local-novelty"
        raise DataError(f"{option} needs a pretrained backbone, and `{name}` is none.")
    rule = InputRule(
        fit="glyph" if options.glyphs else "stretch",
        size=options.size or (_GLYPH_SIDE if options.glyphs else min(max(side, 20), _SMALL_SIDE)),
        channels=1 if grey or options.glyphs else 3,
        area=options.area,
    )
    rule = with_depth_of(rule, [sample.source for sample in files.samples])
    job.reporter.say(f"Backbone: {name}, from scratch, at {rule.size} pixels a side.")
    settings = ScratchSettings(
        name, rule, options.ensemble, options.epochs, options.flip, options.made_background
    )
    return train_from_scratch(files, settings, target, job)


def _network_from_scratch(options: Options, many_small: bool) -> str | None:
    if options.method == "mlp-ensemble":
        if options.backbone:
            raise DataError("--method mlp-ensemble has its own networks. Drop --backbone.")
        return "mlp"
    if options.backbone in NETWORKS:
        return options.backbone
    scratch_only = {
        "--glyphs": options.glyphs,
        "--method openmax": options.method == "openmax",
        "--no-made-background": not options.made_background,
    }
    asked = [option for option, given in scratch_only.items() if given]
    if asked and options.backbone:
        raise DataError(f"{asked[0]} works with networks trained from scratch only.")
    return "small" if asked or (many_small and not options.backbone) else None


def _run_pretrained(
    files: Files, small: bool, options: Options, target: HoldOutTarget, job: Job
) -> Trained:
    say = job.reporter.say
    if options.flip or (options.epochs and not options.fine_tune):
        say(f"{'--flip' if options.flip else '--epochs'} has no effect on this backbone.")
    size = options.size or (FIRST_LOOK_SIZE if options.ensemble and not small else DEFAULT_SIZE)
    rule = InputRule(size=size, channels=3, area=options.area)
    rule = with_depth_of(rule, [sample.source for sample in files.samples])
    automatic = options.local_novelty is None and _allows_local_novelty(options) and not small
    if (automatic or options.local_novelty) and (
        networks := _inspectors(files, rule, options, job)
    ):
        return train_inspection(files, *networks, job)
    backbone = load_backbone(options.backbone or DEFAULT_BACKBONE, rule)
    say(f"Backbone: {backbone.name}, pretrained, at {size} pixels a side.")
    if options.fine_tune:
        return fine_tune(files, backbone, options.epochs, target, job)
    if not options.ensemble:
        second = None if options.backbone or options.size else SECOND_BACKBONE
        return export_and_score(fit_frozen(files, backbone, second, job), job)
    if not isinstance(backbone, ConvolutionalBackbone):
        raise DataError(f"--ensemble needs a convolutional backbone, and {backbone.name} is none.")
    return train_ensemble(files, backbone, options.ensemble, job)


def _allows_local_novelty(options: Options) -> bool:
    return options.method == "objectosphere" and not (options.ensemble or options.fine_tune)


def _inspectors(
    files: Files, rule: InputRule, options: Options, job: Job
) -> tuple[Backbone, RegionNetwork] | None:
    """Load the networks for the whole image and for its regions, if local novelty is to be on."""
    seen, reason = survey(files.known, rule), None
    if not options.local_novelty:
        if not seen.fixed_view and len({sample.label for sample in files.known}) > 1:
            return None
        reason = "the camera seems to stand still" if seen.fixed_view else "there is one class"
    whole = rule.changed(size=min(rule.size, DEFAULT_SIZE))
    backbone = load_backbone(options.backbone or DEFAULT_BACKBONE, whole)
    if (
        reason
        and not seen.fixed_view
        and is_broad(seen.samples, backbone, job.device, job.reporter)
    ):
        job.reporter.say(
            "Local novelty: off, since the images differ too widely for one region to matter. "
            "--local-novelty turns it on."
        )
        return None
    fine = inspection_rule(rule, options.size or DEFAULT_SIDE, seen.aspect)
    if regions := start_local_novelty(fine, reason, job.reporter):
        job.reporter.say(f"Backbone: {backbone.name}, pretrained, at {whole.size} pixels a side.")
    return (backbone, regions) if regions else None


def _probe(files: Files) -> tuple[int, bool]:
    """Return the typical longer side of some of the images, and whether they are all grey."""
    sides, grey = [], True
    for row in np.random.default_rng(0).permutation(len(files.known)):
        with suppress(ImageError):
            image, size = decode_thumbnail(files.known[row].source, 32, stretch=True)
            sides.append(max(size))
            grey &= bool(np.ptp(np.asarray(image.convert("RGB")), axis=2).max() <= 4)
        if len(sides) == _PROBED or (len(sides) >= 8 and min(sides) > _SMALL_SIDE and not grey):
            break
    if not sides:
        raise DataError(
            f"None of the files is a readable image, for example {files.known[0].name}."
        )
    return int(np.median(sides)), grey
