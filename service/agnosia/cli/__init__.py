"""The `agnosia` command. The web server and the training code are imported only when they run."""

import io
import sys

import typer
from pydantic import ValidationError

from agnosia.cli.calibrate import calibrate
from agnosia.cli.classify import classify
from agnosia.cli.compare import compare
from agnosia.cli.evaluate import evaluate
from agnosia.cli.inspect import inspect
from agnosia.cli.rollback import rollback
from agnosia.cli.serve import serve
from agnosia.cli.train import train
from agnosia.errors import AgnosiaError, describe_faults
from agnosia.system.progress import printable

app = typer.Typer(
    help='Train and serve image classifiers that say "unknown" at an error rate you choose.',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve, inspect, train, classify, calibrate, evaluate, compare, rollback):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows would redirect in its code page.
        sys.stdout.reconfigure(
            encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace"
        )
    try:
        app()
    except (AgnosiaError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
    except ValidationError as error:
        sys.exit(f"Error: {describe_faults(error.errors())}")
