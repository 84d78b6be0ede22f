import gc
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from agnosia.schemas.choices import Device, PrecisionChoice


def serve(
    bundle: Annotated[
        list[Path] | None,
        Argument(
            help="One or more; the first answers routes that name none.", show_default="the digits"
        ),
    ] = None,
    host: Annotated[str | None, Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(show_default="8000")] = None,
    device: Annotated[Device | None, Option(show_default="auto")] = None,
    precision: Annotated[PrecisionChoice | None, Option(show_default="auto")] = None,
    workers: Annotated[int | None, Option(show_default="by the model and the cores")] = None,
    database: Annotated[
        str | None, Option(help="An SQLite file or a postgresql:// URL, for calibrations.")
    ] = None,
    keep: Annotated[
        int | None, Option(help="Store up to this many rejected or borderline images for review.")
    ] = None,
    force: Annotated[
        bool | None,
        Option("--force", help="Start even if a new model cannot take over an admin's target."),
    ] = None,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"] | None, Option(show_default="info")
    ] = None,
) -> None:
    """Serve bundles over HTTP. Each option is also an AGNOSIA_* variable."""
    given: dict[str, Any] = {name: value for name, value in locals().items() if value is not None}
    gc.set_threshold(20_000)  # Each collection slows the start, and later stalls every request.
    from agnosia.web.process import supervisor
    from agnosia.web.settings import Settings

    supervisor.serve(Settings(**given))
