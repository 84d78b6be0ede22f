"""Arguments and helpers that several commands use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from agnosia.errors import AgnosiaError
from agnosia.schemas.choices import Device, PrecisionChoice
from agnosia.system.progress import printable

BundleArgument = Annotated[Path, typer.Argument(help="A bundle's folder.")]
DeviceOption = Annotated[Device, typer.Option(help="`auto` takes CUDA where it works.")]
PrecisionOption = Annotated[
    PrecisionChoice, typer.Option(help="`auto` takes INT8 or fp16 where it agrees with fp32.")
]
FalseRejectOption = Annotated[
    float | None, typer.Option(help="The share of known images that may be rejected, such as 0.05.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def show(*lines: str) -> None:
    print(printable("\n".join(lines)))


@contextmanager
def training_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise AgnosiaError(
            f"This needs {error.name}, which comes with Agnosia's [train] extra. "
            "In a clone, run: pip install '.[train]'"
        ) from error
