"""`agnosia inspect`, and the options that say how data is read, which other commands share."""

import gc
from pathlib import Path
from typing import Annotated

from pydantic_core import to_json
from typer import Argument, Option

from agnosia.cli.shared import JsonOption, show
from agnosia.datasets.reading import read_training_data

DataArgument = Annotated[
    Path, Argument(help="A folder with a subfolder a class, a zip, a label list or an .npz file.")
]
BackgroundOption = Annotated[
    list[Path] | None, Option(help="Images of none of the classes. May be repeated.")
]
OneClassOption = Annotated[
    bool, Option("--one-class", help="All the images are one class, whatever their folders.")
]
InnermostOption = Annotated[
    bool, Option("--innermost", help="The innermost folders are the classes, not the outermost.")
]
LabelColumnOption = Annotated[
    str | None, Option(help="The column of a label list that holds the classes.")
]


def inspect(
    data: DataArgument,
    background: BackgroundOption = None,
    one_class: OneClassOption = False,
    innermost: InnermostOption = False,
    label_column: LabelColumnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how `train` will read the data: its classes, its background and what is left out."""
    gc.disable()  # Listing makes many objects and no garbage. Collecting takes a third of its time.
    dataset = read_training_data(
        data, background or (), one_class=one_class, innermost=innermost, label_column=label_column
    )
    if not as_json:
        show(*dataset.describe())
        return
    account = {
        "classes": dataset.counts,
        "background": len(dataset.background),
        "left_out": [{"name": one.name, "reason": one.reason} for one in dataset.left_out],
        "notes": dataset.notes,
        "layout": dataset.layout,
    }
    print(to_json(account, ensure_ascii=True).decode())
