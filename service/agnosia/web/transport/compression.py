"""Request bodies with a Content-Encoding."""

import asyncio
import re
import zlib

from starlette.types import Message, Receive

from agnosia.errors import DataError
from agnosia.web import limits
from agnosia.web.transport.policy import Policy

_COMPRESSION = re.compile(rb"\b(gzip|deflate|br|zstd|compress)\b", re.IGNORECASE)
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE_BYTES = limits.MIB // 4  # About a millisecond of the event loop.


def decompressing(receive: Receive, encoding: bytes, policy: Policy) -> Receive:
    """Inflate a body in small pieces, so that the caller's limits stop it before it is all held."""
    if not (found := _COMPRESSION.search(encoding)):
        return receive
    if not policy.compressed or encoding.lower() not in (b"gzip", b"deflate"):
        advice = "Use gzip or deflate." if policy.compressed else "Images have their own."
        raise DataError(
            f"The body has Content-Encoding {found[0].decode().lower()}, a compression that this "
            f"route does not take. {advice}"
        )
    stream, more_sent, piece_was_full = zlib.decompressobj(_GZIP_OR_ZLIB), True, False

    async def receive_inflated() -> Message:
        nonlocal more_sent, piece_was_full
        if piece_was_full:
            await asyncio.sleep(0)
            data = stream.unconsumed_tail
        elif (message := await receive())["type"] == "http.request":
            data, more_sent = message.get("body", b""), message.get("more_body", False)
        else:
            return message
        try:
            piece = stream.decompress(data, _PIECE_BYTES)
        except zlib.error as error:
            raise DataError(f"The body is not valid {encoding.decode()}: {error}.") from error
        piece_was_full = len(piece) == _PIECE_BYTES and not stream.eof
        more = more_sent or piece_was_full
        if stream.unused_data or not (more or stream.eof):
            raise DataError("The compressed body is cut short, or goes on after its end.")
        return {"type": "http.request", "body": piece, "more_body": more}

    return receive_inflated
