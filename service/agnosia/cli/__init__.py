"""The `agnosia` command. A command's module is imported only when it runs, or for the help."""

import gc
import io
import sys
from collections.abc import Iterable
from importlib import import_module

import typer
from pydantic import ValidationError

from agnosia.errors import AgnosiaError, describe_faults
from agnosia.system.progress import printable

_COMMANDS = "serve", "inspect", "train", "classify", "calibrate", "evaluate", "compare", "rollback"


def create_app(commands: Iterable[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help='Train and serve image classifiers that say "unknown" at an error rate you choose.',
        callback=lambda: None,  # Without one, a lone command would need no name.
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in commands:
        app.command()(getattr(import_module(f"{__name__}.{name}"), name))
    return app


def __getattr__(name: str) -> typer.Typer:
    """Give `app`, with every command, on demand."""
    if name != "app":
        raise AttributeError(name)
    return create_app()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows would redirect in its code page.
        sys.stdout.reconfigure(
            encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace"
        )
    app = create_app([name for name in sys.argv[1:2] if name in _COMMANDS] or _COMMANDS)
    gc.freeze()  # Collections, and the exit, then skip the imported modules.
    try:
        app()
    except (AgnosiaError, OSError) as error:
        sys.exit(printable(f"Error: {error}"))
    except ValidationError as error:
        sys.exit(f"Error: {describe_faults(error.errors())}")
