"""A self-contained HTML report of one trial. It needs no torch."""

import base64
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from agnosia.calibration.predictions import Scored
from agnosia.errors import DataError, ImageError
from agnosia.evaluation.trial import Trial
from agnosia.imaging.decoding import decode_thumbnail
from agnosia.model.judging import accepted
from agnosia.schemas.arrays import Indexes
from agnosia_training.report import plots

_THUMBNAILS = 24
_THUMBNAIL_SIDE = 160


def check_report_path(path: Path) -> None:
    existing = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not existing.is_dir() or not os.access(existing, os.W_OK):
        raise DataError(f"The report cannot be written to {path}. Choose another --report.")
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise DataError(f"{path} exists and is not an HTML file. Choose another --report.")


def write_report(trial: Trial, path: Path, summary: Sequence[str] = ()) -> None:
    check_report_path(path)
    result, classes = trial.evaluate(), trial.manifest.classes
    threshold = result.calibration.threshold
    known = trial.known
    rejected = np.flatnonzero(~accepted(known.score, threshold))
    false_accepts = [
        card
        for scored in trial.unknown.values()
        for card in _cards(scored, np.flatnonzero(accepted(scored.score, threshold)), -1, classes)
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda rate: f"{rate:.1%}" if rate >= 0.1 else f"{rate:.2%}"
    page = environment.get_template("report.html").render(
        result=result,
        manifest=trial.manifest,
        summary=summary,
        known_colour=plots.KNOWN_COLOUR,
        colours=plots.UNKNOWN_COLOURS,
        oscr=result.unknown and _data_url(plots.oscr(result), "svg+xml"),
        scores=_data_url(plots.histogram(trial, "score", threshold), "svg+xml"),
        magnitudes=_data_url(plots.histogram(trial, "magnitude", None), "svg+xml"),
        false_rejects=_cards(known, rejected, 1, classes),
        false_accepts=sorted(false_accepts, key=lambda card: -card["score"])[:_THUMBNAILS],
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise DataError(f"The report cannot be written to {path}: {error.strerror}.") from error


def _cards(scored: Scored, rows: Indexes, order: int, classes: list[str]) -> list[dict[str, Any]]:
    """Describe the lowest-scoring of `rows`, or with order -1 the highest."""
    cards = []
    for row in rows[np.argsort(order * scored.score[rows])][:_THUMBNAILS]:
        sample, buffer = scored.samples[row], io.BytesIO()
        try:
            image, _ = decode_thumbnail(sample.source, _THUMBNAIL_SIDE, stretch=False)
        except ImageError:  # The file has gone since it was scored.
            continue
        image.save(buffer, "WEBP", quality=80)
        cards.append(
            {
                "image": _data_url(buffer.getvalue(), "webp"),
                "name": Path(sample.name).name,
                "label": sample.label,
                "closest": classes[scored.closest[row]],
                "score": float(scored.score[row]),
            }
        )
    return cards


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
