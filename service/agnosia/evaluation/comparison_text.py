"""A comparison as tables, for the terminal and for an HTML report."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from agnosia.datasets.samples import Sample
from agnosia.evaluation.comparison import Change, Comparison, GroupResult
from agnosia.evaluation.report_file import thumbnail_url
from agnosia.schemas.input_rule import InputRule

_MOST_LINES = 30
_MOST_PICTURES = 200
_EFFECTS = {"broken": "Right before, wrong now", "fixed": "Wrong before, right now"}
_EFFECTS |= {"wrong": "Wrong in another way"}
_STYLE = """
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; margin: 1.5rem 0; display: block; overflow-x: auto }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #8886; text-align: right }
th:first-child, td:first-child { text-align: left }
figure { display: inline-block; vertical-align: top; width: 10rem; margin: .5rem; font-size: .8rem;
         overflow-wrap: anywhere }
img { width: 10rem; height: 8rem; object-fit: contain }
"""


class _Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def as_lines(result: Comparison) -> Iterator[str]:
    for table in _tables(result):
        widths = [max(map(len, column)) for column in zip(table.header, *table.rows, strict=True)]
        for name, *cells in (table.header, *table.rows):
            yield "  ".join(
                [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]
            )
        yield ""
    for effect, title in _EFFECTS.items():
        if changes := [change for change in result.changed if change.effect == effect]:
            yield f"{title}: {len(changes):,}"
            yield from (f"  {change.file}: {_verdicts(change)}" for change in changes[:_MOST_LINES])
            if len(changes) > _MOST_LINES:
                yield f"  and {len(changes) - _MOST_LINES:,} more, which --json lists"
            yield ""
    if not result.changed:
        yield "No verdict changed."
    yield from _evidence(result)
    yield result.conclusion


def as_html(result: Comparison, changed: Sequence[Sample], rule: InputRule) -> str:
    title = escape(f"{result.old.model} and {result.new.model}")
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        f"<p><strong>{escape(result.conclusion)}</strong></p>",
        *(f"<p>{escape(line)}</p>" for line in (*_evidence(result), *result.left_out.notes())),
    ]
    for table in _tables(result):
        rows = [_row("th", table.header), *(_row("td", row) for row in table.rows)]
        parts.append(f"<table>{''.join(rows)}</table>")
    for effect, heading in _EFFECTS.items():
        pairs = [
            pair for pair in zip(result.changed, changed, strict=True) if pair[0].effect == effect
        ]
        cut = f" (the first {_MOST_PICTURES} are shown)" if len(pairs) > _MOST_PICTURES else ""
        parts.append(f"<h2>{heading}: {len(pairs):,}{cut}</h2>")
        parts += (
            f'<figure><img alt="" src="{thumbnail_url(sample, rule) or ""}"><figcaption>'
            f"{escape(sample.file_name)}<br>{escape(_verdicts(change))}</figcaption></figure>"
            for change, sample in pairs[:_MOST_PICTURES]
        )
    return "\n".join(parts)


def _tables(result: Comparison) -> Iterator[_Table]:
    both = result.old, result.new
    rows = [
        ["Model", *(one.model for one in both)],
        ["Version", *(one.model_version for one in both)],
        ["Graph", *(one.precision for one in both)],
        ["Threshold", *(f"{one.calibration.threshold:.4g}" for one in both)],
        ["Known images", *[f"{result.images:,}"] * 2],
        ["  accuracy, with no threshold", *(f"{one.accuracy:.2%}" for one in both)],
        ["  accepted and named correctly", *(f"{one.correct_and_accepted:.2%}" for one in both)],
        ["  rejected", *(f"{one.false_reject_rate:.2%}" for one in both)],
    ]
    if result.unknown:
        rows += [
            ["Unknown images", *[f"{result.unknown_images:,}"] * 2],
            ["  accepted", *(f"{one.false_accept_rate:.2%}" for one in both)],
            ["  AUROC, at any threshold", *(f"{one.auroc:.4f}" for one in both)],
        ]
    yield _Table(["", "Old", "New"], rows)
    yield _Table(
        ["Class", "Images", "Old: right", "New: right", "Old: rejected", "New: rejected"],
        [
            _group(c, c.old.right, c.new.right, c.old.rejected, c.new.rejected)
            for c in result.classes
        ],
    )
    if result.unknown:
        yield _Table(
            ["Unknown set", "Images", "Old: accepted", "New: accepted"],
            [_group(one, 1 - one.old.rejected, 1 - one.new.rejected) for one in result.unknown],
        )


def _group(group: GroupResult, *rates: float) -> list[str]:
    lacking = f" (not in the {group.missing_from} model)" if group.missing_from else ""
    return [group.name + lacking, f"{group.images:,}", *(f"{rate:.1%}" for rate in rates)]


def _evidence(result: Comparison) -> Iterator[str]:
    for one in result.evidence:
        yield (
            f"Of the distinct {one.kind} images, only the old model gets {one.only_old:,} right, "
            f"and only the new one {one.only_new:,} (p = {one.p_value:.2g})."
        )


def _verdicts(change: Change) -> str:
    old, new, truth = (
        "unknown" if x is None else x for x in (change.old, change.new, change.truth)
    )
    return f"{old} -> {new} (it is {truth})"


def _row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
