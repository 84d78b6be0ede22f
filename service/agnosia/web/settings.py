"""The server's options. Each is also an `AGNOSIA_*` environment variable."""

from pathlib import Path
from typing import Literal

import platformdirs
from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from agnosia.model.bundle import digits_path
from agnosia.schemas.choices import Device, PrecisionChoice
from agnosia.web.limits import MOST_KEPT

LogLevel = Literal["debug", "info", "warning", "error"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="AGNOSIA_", env_ignore_empty=True)

    bundle: Path = Field(default_factory=digits_path)
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    device: Device = "auto"
    precision: PrecisionChoice = "auto"
    workers: int | None = Field(None, ge=1, le=256)
    database: SecretStr = Field(
        default_factory=lambda: SecretStr(str(platformdirs.user_state_path("agnosia") / "state.db"))
    )
    keep: int | None = Field(None, ge=1, le=MOST_KEPT)
    log_level: LogLevel = "info"
    admin_token: SecretStr | None = None
    api_key: SecretStr | None = None
