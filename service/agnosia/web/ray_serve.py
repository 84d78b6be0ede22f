"""The service as a Ray Serve application: each replica is one worker of the same FastAPI app.

docs/scaling.md has the commands.
"""

from contextlib import ExitStack

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field
from ray import serve

from agnosia.errors import DataError, DeviceError
from agnosia.model import cuda
from agnosia.serving.logs import log
from agnosia.serving.shared_directory import SharedDirectory
from agnosia.web import limits
from agnosia.web.app import create_app
from agnosia.web.settings import Settings
from agnosia.web.worker import Worker, prepare


class Scaling(BaseModel):
    """The application's arguments. All else comes from each node's AGNOSIA_* variables."""

    model_config = ConfigDict(extra="forbid")

    min_replicas: int = Field(1, ge=0)
    max_replicas: int = Field(4, ge=1)
    cpus: int = Field(1, ge=1, description="For each replica.")
    gpus: float = Field(0, ge=0, le=1, description="Each replica's share of a GPU.")
    target_requests: int = Field(16, ge=1, description="In flight for each replica.")


def application(scaling: Scaling) -> serve.Application:
    @serve.deployment(
        name="agnosia",
        ray_actor_options={"num_cpus": scaling.cpus, "num_gpus": scaling.gpus},
        max_ongoing_requests=limits.QUEUED_REQUESTS // 2,  # Ray's default of 5 would cap batches.
        autoscaling_config={
            "min_replicas": scaling.min_replicas,
            "max_replicas": scaling.max_replicas,
            "target_ongoing_requests": scaling.target_requests,
        },
    )
    @serve.ingress(lambda: _replica_app(scaling))
    class Replica:
        def check_health(self) -> None:
            _check_cuda()

    bound: serve.Application = Replica.bind()  # type: ignore[attr-defined]
    return bound


def _check_cuda() -> None:
    """Ray replaces a replica whose health check raises. It pickles methods, but not this module."""
    if cuda.has_failed.is_set():
        raise DeviceError("CUDA has failed in this replica.")


def _replica_app(scaling: Scaling) -> FastAPI:
    settings = Settings(device="cuda" if scaling.gpus else "cpu")
    if not settings.database.get_secret_value().startswith("postgres"):
        raise DataError("Replicas share their threshold: set AGNOSIA_DATABASE to a PostgreSQL URL.")
    log.setLevel(settings.log_level.upper())
    resources = ExitStack()
    shared = resources.enter_context(SharedDirectory.create())
    prepare(settings, shared)
    app = create_app(Worker(settings, shared, scaling.cpus, reloadable=False))
    app.state.resources = resources  # The folder goes when the replica does.
    return app
