"""Read a label list as people save it: find its rows, its header and the column with the labels."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from agnosia.datasets.names import Split, split_named
from agnosia.errors import DataError
from agnosia.schemas.left_out import first_few

_FILE_HEADER = re.compile(r"(image|img|photo|file)s?(file)?(name|path|id)?|(file)?(path|name)s?|id")
_LABEL_HEADERS = (  # In order of preference: a class's name says more than its number.
    re.compile(r"(label|class|category)names?"),
    re.compile(r"labels?|class(es)?|categor(y|ies)|choice"),
    re.compile(r"(label|class|category)(id|idx|index)|target"),
)
_BOX_HEADER = re.compile(r"(b?box|roi)?(xmin|x1|xcenter|left)|b?box(es)?x?|regionshapeattributes")
_FILE_THEN_LABEL = re.compile(r"(.*?\.[a-z]{3,4}) (.*)", re.I)
_NO_LABEL = {"", "nan", "na", "n/a", "#n/a", "null", "<na>", "unlabeled", "unlabelled"}
_TICKS = {"true": 1.0, "yes": 1.0, "x": 1.0, "false": 0.0, "no": 0.0, "": 0.0}
_ROWS_SAMPLED = 500


class BoxesError(DataError):
    """The table gives boxes within images, and no class for each image as a whole."""


@dataclass
class Table:
    """The rows of a label list. `header` is as wide as they are, and blank if the file has none."""

    name: str
    header: list[str]
    rows: list[list[str]]
    file_column: int

    @property
    def file_names(self) -> list[str]:
        return [row[self.file_column] for row in self.rows]

    @property
    def names_its_labels(self) -> bool:
        """Tell whether the table itself shows that it is about classes."""
        return self._label_header() is not None or bool(self._tick_columns())

    def splits(self) -> list[Split | None]:
        if (column := self._split_column()) is None:
            return [None] * len(self.rows)
        named = {value: split_named(value) for value in self._values(column)}
        return [named[row[column]] for row in self.rows]

    def labels(self, chosen: str | None) -> tuple[str, list[list[str]]] | None:
        """Return where the labels were found and each row's labels, if the table has any."""
        words = [*map(_word, self.header)]
        if chosen is not None:
            if _word(chosen) not in words:
                raise DataError(f"{self.name} has no column {chosen!r}. It has {self._columns()}.")
            return self._from_column(words.index(_word(chosen)))
        if any(map(_BOX_HEADER.fullmatch, words)):
            raise BoxesError(self.name)
        if (column := self._label_header()) is not None:
            return self._from_column(column)
        if ticks := self._tick_columns():
            classes = [(c, self.header[c]) for c in ticks if is_label(self.header[c])]
            ticked = cache(lambda cell: _tick(cell) == 1)
            rows = [[label for c, label in classes if ticked(row[c])] for row in self.rows]
            return "a column for each class", rows
        # Classes repeat, which names, sizes and times seldom do.
        repeating = [c for c in self._other_columns() if 1 < len(self._values(c)) < len(self.rows)]
        if not any(self.header):
            following = [c for c in self._other_columns() if c > self.file_column]
            repeating = (following or repeating)[:1]
        if len(repeating) > 1:
            raise DataError(
                f"It is not clear which column of {self.name} holds the classes: it has "
                f"{self._columns()}. Name one with --label-column, or head it 'label'."
            )
        return self._from_column(repeating[0]) if repeating else None

    def _columns(self) -> str:
        return ", ".join(first_few([repr(name) for name in self.header if name])) or "no header"

    def _values(self, column: int) -> set[str]:
        return {row[column] for row in self.rows}

    def _other_columns(self) -> list[int]:
        skipped = self.file_column, self._split_column()
        columns = (c for c in range(len(self.header)) if c not in skipped)
        return [c for c in columns if any(row[c] for row in self.rows) or self.header[c]]

    def _split_column(self) -> int | None:
        for column, name in enumerate(self.header):
            if not any(form.fullmatch(_word(name)) for form in _LABEL_HEADERS):
                values = (row[column] for row in self.rows if row[column])
                if name and split_named(next(values, "")) and all(map(split_named, {*values})):
                    return column
        return None

    def _label_header(self) -> int | None:
        columns = self._other_columns()
        found = (
            c for form in _LABEL_HEADERS for c in columns if form.fullmatch(_word(self.header[c]))
        )
        return next(found, None)

    def _tick_columns(self) -> list[int]:
        """Return the columns of ones and zeros, if there are several. A few odd cells may occur."""
        rows = sampled(self.rows)
        columns = [
            column
            for column in self._other_columns()
            if self.header[column]
            and sum(_tick(row[column]) not in (0, 1) for row in rows) <= (len(rows) + 2) // 5
        ]
        with_one_tick = sum(sum(_tick(row[c]) == 1 for c in columns) >= 1 for row in rows)
        return columns if len(columns) > 1 and 2 * with_one_tick >= len(rows) else []

    def _from_column(self, column: int) -> tuple[str, list[list[str]]]:
        values = self._values(column)
        labels = {value: _labels_in(value, values) for value in values}
        # Cells beyond the header's end are further labels, typed without quotes.
        beyond = column + 1 if self.header[column] and not any(self.header[column + 1 :]) else None
        rows = [labels[row[column]] for row in self.rows]
        for number, row in enumerate(self.rows):
            if beyond and len(row) > beyond:
                rows[number] = [*rows[number], *filter(None, row[beyond:])]
        return f"column {self.header[column] or column + 1!r}", rows


def read_table(name: str, content: bytes, names_a_file: Callable[[str], object]) -> Table | None:
    """Return the table in a CSV, TSV, text or JSON Lines file, if a column of it names images."""
    try:
        text = unicodedata.normalize("NFC", content.decode("utf-8-sig"))
        cells = _json_rows(text) if name.lower().endswith(".jsonl") else _delimited_rows(text)
    except UnicodeDecodeError as error:
        raise DataError(f"{name} is not in UTF-8. Save it again as 'CSV UTF-8'.") from error
    except (csv.Error, ValueError, AttributeError) as error:
        raise DataError(f"{name} cannot be read as a table: {error}.") from error
    rows = [row for row in ([cell.strip(" \t\xa0\0") for cell in row] for row in cells) if any(row)]
    width = max(map(len, sampled(rows)), default=0)
    for row in rows:
        row += [""] * (width - len(row))

    if (column := _file_column(sampled(rows), width, names_a_file)) is None:
        return None
    first = next(number for number, row in enumerate(rows) if names_a_file(row[column]))
    at = _header_row(rows[:first], column)
    header = [""] * width if at is None else rows[at][:width]
    data = rows[0 if at is None else at + 1 :]
    return Table(name, header, [row for row in data if row[column] and row != header], column)


def is_label(text: str) -> bool:
    """Tell a label from the ways in which programs write a missing one."""
    return text.strip().lower() not in _NO_LABEL


def plain_label(text: str) -> str:
    """Return a label without the `.0` that whole numbers get beside a missing value."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", text).strip())


def sampled(rows: Sequence[list[str]]) -> Sequence[list[str]]:
    return rows[:: len(rows) // _ROWS_SAMPLED + 1]


def _delimited_rows(text: str) -> list[list[str]]:
    def rows(delimiter: str) -> Iterator[list[str]]:
        lines = io.StringIO(text, newline="")
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)

    def regularity(delimiter: str) -> int:
        widths = Counter(len(row) for row in islice(rows(delimiter), 100) if len(row) > 1)
        return max(widths.values(), default=0)

    delimiter = max("\t;,|", key=regularity)
    if regularity(delimiter):
        return [*rows(delimiter)]
    # Only spaces separate, and the file's name and its label may hold some too.
    return [
        [*pair.groups()] if (pair := _FILE_THEN_LABEL.fullmatch(line)) else line.split()
        for line in text.splitlines()
    ]


def _json_rows(text: str) -> list[list[str]]:
    objects = [json.loads(line) for line in text.split("\n") if line.strip()]
    keys = [*dict.fromkeys(key for fields in objects[:100] for key in fields.keys())]  # noqa: SIM118
    return [
        keys,
        *([str(o[key]) if o.get(key) is not None else "" for key in keys] for o in objects),
    ]


def _file_column(
    rows: Sequence[list[str]], width: int, names_a_file: Callable[[str], object]
) -> int | None:
    """Of the columns that name many files, take the most explicit: row numbers name some too."""
    found = [[*filter(names_a_file, {row[column] for row in rows})] for column in range(width)]
    most = max(map(len, found), default=0)
    columns = [column for column in range(width) if 2 * len(found[column]) >= most > 0]
    return max(columns, key=lambda c: sum(map(len, found[c])) / len(found[c]), default=None)


def _header_row(rows: list[list[str]], file_column: int) -> int | None:
    """Find the header among the rows above the first file: titles, or files that are missing."""
    candidates = [n for n, row in enumerate(rows) if not re.search(r"[.\d]", row[file_column])]

    def likelihood(number: int) -> tuple[bool, int, int]:
        row = rows[number]
        return bool(_FILE_HEADER.fullmatch(_word(row[file_column]))), sum(map(bool, row)), -number

    return max(candidates, key=likelihood, default=None)


def _labels_in(cell: str, values: set[str]) -> list[str]:
    """Split `cat|dog` or `['cat', 'dog']`, and leave `tench, Tinca tinca` and `red apple` whole."""
    if listed := re.fullmatch(r"\[(.*)\]", cell):
        pieces = [piece.strip(" '\"") for piece in listed[1].split(",")]
    else:
        pieces, words = [piece.strip() for piece in re.split(r"[,;|]", cell)], cell.split()
        if len(pieces) == 1 or not values.intersection(pieces):
            pieces = words if values.issuperset(words) else [cell]
    return [plain_label(piece) for piece in pieces if is_label(piece)]


def _tick(cell: str) -> float | None:
    try:
        return _TICKS[cell.lower()] if cell.lower() in _TICKS else float(cell)
    except ValueError:
        return None


def _word(header: str) -> str:
    return re.sub(r"[\W_]", "", header).casefold()
