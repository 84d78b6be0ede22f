"""A self-contained HTML report of one trial. It needs no torch."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from agnosia.evaluation.report_file import HeatOf, check_report_path, heat_by, save_report
from agnosia.evaluation.trial import Trial
from agnosia_training.report import plots
from agnosia_training.report.findings import WEAK_SHARE, check_promise, shares_right
from agnosia_training.report.mistakes import find_mistakes

__all__ = ["check_report_path", "heat_by", "write_report"]


def write_report(
    trial: Trial,
    path: Path,
    summary: Sequence[str] = (),
    *,
    left_out: Sequence[str] = (),
    heat_of: HeatOf | None = None,
) -> None:
    """`left_out` says what was left out before the trial, which knows only its own omissions.

    With `heat_of`, rejected images are shown under their heat maps.
    """
    check_report_path(path)
    result = trial.evaluate()
    threshold = result.calibration.threshold
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["percent"] = lambda rate: f"{rate:.1%}" if rate >= 0.1 else f"{rate:.2%}"
    environment.filters["thousands"] = "{:,}".format
    page = environment.get_template("report.html").render(
        result=result,
        manifest=trial.manifest,
        summary=summary,
        excesses=check_promise(result),
        shares_right=shares_right(trial, threshold),
        weak_share=WEAK_SHARE,
        mistakes=find_mistakes(trial, threshold, heat_of),
        has_heat=heat_of is not None,
        left_out=[*left_out, *trial.left_out.notes()],
        known_colour=plots.KNOWN_COLOUR,
        colours=plots.UNKNOWN_COLOURS,
        oscr=result.unknown and _svg_url(plots.oscr(result)),
        scores=_svg_url(plots.histogram(trial, "score", threshold)),
        magnitudes=_svg_url(plots.histogram(trial, "magnitude", None)),
    )
    save_report(page, path)


def _svg_url(content: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(content).decode()}"
