from agnosia.cli.shared import BundleArgument, show
from agnosia.model.bundle import roll_back


def rollback(bundle: BundleArgument) -> None:
    """Go back to the version that the last training replaced, with its threshold."""
    before, after = roll_back(bundle)
    calibration = after.graphs["fp32"].calibration
    show(
        f"{bundle} went from version {before.model_version} back to {after.model_version}.",
        f"Promise: {calibration.promise}",
        "Reload or restart a running server to serve it. Running this again undoes it.",
    )
