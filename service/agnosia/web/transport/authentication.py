"""Who may call a route: anyone, holders of the API key, or the admin."""

import hmac

from fastapi import Response
from pydantic import SecretStr

from agnosia.web.settings import Settings
from agnosia.web.transport.policy import Policy
from agnosia.web.transport.responses import error_response


def refusal(settings: Settings, path: str, policy: Policy, credential: bytes) -> Response | None:
    """Return the answer for a request whose Authorization header does not suffice."""
    admin_token, api_key = settings.admin_token, settings.api_key
    if path.startswith("/admin"):
        if admin_token is None:
            return error_response(403, "Admin routes are closed: set AGNOSIA_ADMIN_TOKEN.")
        needed, allowed = "admin token", _bears(credential, admin_token)
    else:
        needed = "API key"
        allowed = api_key is None or policy.open or _bears(credential, api_key)
        allowed = allowed or (admin_token is not None and _bears(credential, admin_token))
    if allowed:
        return None
    message = f"Send the {needed} as 'Authorization: Bearer <secret>'."
    return error_response(401, message, {"WWW-Authenticate": "Bearer"})


def _bears(credential: bytes, secret: SecretStr) -> bool:
    scheme, _, token = credential.partition(b" ")
    matches = hmac.compare_digest(token.strip(), secret.get_secret_value().strip().encode())
    return matches and bool(token.strip()) and scheme.lower() == b"bearer"
