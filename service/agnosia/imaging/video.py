"""Frames of a video, one at a time. It needs PyAV, which the `video` extra installs."""

import math
from collections.abc import Iterator

from PIL import Image

from agnosia.errors import ImageError, UnsupportedImageError
from agnosia.imaging.sources import Source, open_encoded
from agnosia.system.imports import one_import_at_a_time

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".3gp"),
)

# A playlist under a video's name would make FFmpeg open other files, or addresses.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,asf,mpeg,mpegts"}
_MAX_FRAME_PIXELS = 8192 * 8192
_ROUNDING_SECONDS = 0.001  # Containers round a frame's time, Matroska to this.


def frames(source: Source, every: float) -> Iterator[tuple[float, Image.Image]]:
    """Yield the first upright frame of each `every` seconds, after its time. 0 gives them all."""
    try:
        with one_import_at_a_time:
            import av
    except ModuleNotFoundError as error:
        raise UnsupportedImageError(
            "Video needs Agnosia's [video] extra. In a clone, run: pip install '.[video]'"
        ) from error
    start, due = None, 0.0
    try:
        with (
            open_encoded(source) as file,
            av.open(file, "r", container_options=_CONTAINERS) as video,
        ):
            if not video.streams.video:
                raise ImageError("The file holds no video.")
            stream = video.streams.video[0]
            stream.codec_context.options["max_pixels"] = str(_MAX_FRAME_PIXELS)
            for number, frame in enumerate(video.decode(stream)):
                shown = frame.time
                if shown is None:
                    shown = number / float(stream.guessed_rate or 25)
                start = shown if start is None else start
                if (time := shown - start) + _ROUNDING_SECONDS >= due:
                    due = every and every * (math.floor((time + _ROUNDING_SECONDS) / every) + 1)
                    image = Image.fromarray(frame.to_ndarray(format="rgb24"))
                    yield round(time, 3), image.rotate(frame.rotation, expand=True)
    except av.FFmpegError as error:
        raise ImageError(
            f"The video is damaged, or in no common format: {error.strerror}."
        ) from error
    if start is None:
        raise ImageError("The video has no frame that can be read.")
