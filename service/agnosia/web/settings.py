"""The server's options. Each is also an `AGNOSIA_*` environment variable."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from agnosia.model.bundle import digits_path
from agnosia.schemas.choices import Device, PrecisionChoice
from agnosia.web.limits import MOST_KEPT

LogLevel = Literal["debug", "info", "warning", "error"]

SHORTEST_SECRET = 8
_MAKE_A_SECRET = "Make one with: python3 -c 'import secrets; print(secrets.token_hex(16))'"
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[^/\s*?#]+")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="AGNOSIA_", env_ignore_empty=True)

    bundle: Annotated[list[Path], NoDecode] = Field(
        default_factory=lambda: [digits_path()], min_length=1
    )
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    device: Device = "auto"
    precision: PrecisionChoice = "auto"
    workers: int | None = Field(None, ge=1, le=256)
    database: SecretStr = Field(
        default_factory=lambda: SecretStr(str(platformdirs.user_state_path("agnosia") / "state.db"))
    )
    keep: int | None = Field(None, ge=1, le=MOST_KEPT)
    force: bool = False
    log_level: LogLevel = "info"
    cors_origins: Annotated[list[str], NoDecode] = []
    admin_token: SecretStr | None = None
    api_key: SecretStr | None = None

    @field_validator("bundle", mode="before")
    @classmethod
    def _split_like_path(cls, folders: Any) -> Any:
        if not isinstance(folders, str):
            return folders
        return [folders] if Path(folders).is_dir() else [*filter(None, folders.split(os.pathsep))]

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _read_origins(cls, given: str | list[str]) -> list[str]:
        """Spell each origin as browsers send it, or it would never match."""
        parts = given.split(",") if isinstance(given, str) else given
        origins = [part.strip().rstrip("/").lower() for part in parts if part.strip()]
        for origin in origins:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(
                    f"{origin!r} in AGNOSIA_CORS_ORIGINS is no origin. "
                    "Write each like https://app.example.com, with no path."
                )
        return [re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", o) for o in origins]

    @model_validator(mode="after")
    def _check_secrets(self) -> Self:
        key = self.api_key.get_secret_value() if self.api_key else os.getenv("AGNOSIA_API_KEY")
        if key is not None and not key.strip():
            raise ValueError(
                "AGNOSIA_API_KEY is empty. Unset it for a server that anyone may use, or set a "
                f"key. {_MAKE_A_SECRET}"
            )
        if self.admin_token and is_guessable(self.admin_token):
            raise ValueError(
                f"AGNOSIA_ADMIN_TOKEN needs at least {SHORTEST_SECRET} characters. {_MAKE_A_SECRET}"
            )
        return self


def is_guessable(secret: SecretStr) -> bool:
    return len(secret.get_secret_value().strip()) < SHORTEST_SECRET
