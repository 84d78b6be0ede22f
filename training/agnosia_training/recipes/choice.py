"""Choose the recipe that suits the images and the options, and run it."""

from collections import Counter
from contextlib import suppress

import numpy as np

from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import decode_thumbnail
from agnosia.schemas.input_rule import InputRule
from agnosia.system.progress import Reporter
from agnosia_training.data.corpus import Files
from agnosia_training.networks.catalogue import NETWORKS
from agnosia_training.options import Options
from agnosia_training.recipes.scratch import train_from_scratch
from agnosia_training.recipes.trained import Trained

_SMALL_SIDE = 64
_MANY = 200  # Images in a typical class.
_GLYPH_SIDE = 28
_PROBED = 64


def run_recipe(files: Files, options: Options, reporter: Reporter) -> Trained:
    if options.ensemble and (options.method != "objectosphere" or options.fine_tune):
        raise DataError("--ensemble works with --method objectosphere, and without --fine-tune.")
    side, grey = _probe(files)
    typical = np.median(list(Counter(sample.label for sample in files.known).values()))
    many_small = side <= _SMALL_SIDE and typical >= _MANY and not options.fine_tune
    name = _network_from_scratch(options, many_small)
    if name is None:
        return _run_pretrained(files, side <= _SMALL_SIDE, options, reporter)
    if options.fine_tune:
        raise DataError(f"--fine-tune needs a pretrained backbone, and `{name}` is none.")
    rule = InputRule(
        fit="glyph" if options.glyphs else "stretch",
        size=options.size or (_GLYPH_SIDE if options.glyphs else min(max(side, 20), _SMALL_SIDE)),
        channels=1 if grey or options.glyphs else 3,
    )
    reporter.say(f"Backbone: {name}, from scratch, at {rule.size} pixels a side.")
    return train_from_scratch(files, name, rule, options, reporter)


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


def _run_pretrained(files: Files, small: bool, options: Options, reporter: Reporter) -> Trained:
    # These import timm, which is slow.
    from agnosia_training.latent.photos import PHOTO_SCALES, PHOTO_SIZE, SMALL_SCALES
    from agnosia_training.networks.pretrained import DEFAULT_BACKBONE, Pretrained
    from agnosia_training.recipes.fine_tuned import fine_tune
    from agnosia_training.recipes.frozen import train_head
    from agnosia_training.recipes.frozen_ensemble import train_ensemble

    if options.flip or (options.epochs and not options.fine_tune):
        reporter.say(f"{'--flip' if options.flip else '--epochs'} has no effect on this backbone.")
    size = options.size or (PHOTO_SIZE if options.ensemble and not small else None)
    backbone = Pretrained(options.backbone or DEFAULT_BACKBONE, size)
    reporter.say(f"Backbone: {backbone.name}, pretrained, at {backbone.rule.size} pixels a side.")
    if options.ensemble:
        return train_ensemble(
            files, backbone, SMALL_SCALES if small else PHOTO_SCALES, options, reporter
        )
    return (fine_tune if options.fine_tune else train_head)(files, backbone, options, reporter)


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
