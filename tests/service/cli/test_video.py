import csv
import io
import json
import sys

import av
import numpy as np
import pytest
from PIL import Image

from agnosia.errors import ImageError
from agnosia.imaging.video import frames
from agnosia.model.bundle import digits_path
from support import LETTER, ROOT, SEVEN, run

RATE = 10


def film(path, files, codec="libx264", rotation=0):
    """Show each image for a second."""
    with av.open(path, "w") as video:
        stream = video.add_stream(codec, RATE, width=96, height=96)
        stream.set_display_rotation(rotation)
        for file in files:
            with Image.open(file) as image:
                pixels = np.asarray(image.convert("RGB").resize((96, 96)).rotate(-rotation))
            for _ in range(RATE):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        video.mux(stream.encode())
    return path


def test_a_video_gets_a_verdict_a_second_with_its_time(tmp_path):
    clip = film(tmp_path / "clip.mp4", [SEVEN, LETTER, ROOT / "examples/two.png"])
    arguments = ["classify", digits_path(), clip, "--every", 1, "--copy-to", tmp_path / "out"]
    rows = [*map(json.loads, run(*arguments, "--json").stdout.splitlines())]
    assert [(row["time"], row["label"]) for row in rows] == [(0, "7"), (1, None), (2, "2")]
    assert (tmp_path / "out/unknown/clip-00001.000s.jpg").exists()

    table = run("classify", digits_path(), SEVEN, clip, "--csv").stdout
    assert [row["time"] for row in csv.DictReader(io.StringIO(table))] == ["", "0.0", "1.0", "2.0"]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.avi", "mpeg4"), ("a.webm", "libvpx")],
)
def test_times_count_from_the_first_frame_in_any_container(tmp_path, name, codec):
    clip = film(tmp_path / name, [SEVEN], codec)
    assert [time for time, _ in frames(clip, 0.3)] == [0, 0.3, 0.6, 0.9]
    assert len([*frames(clip, 0)]) == RATE


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_a_phones_video_is_turned_upright(tmp_path, digits, rotation):
    ((_, frame),) = frames(film(tmp_path / "a.mov", [SEVEN], rotation=rotation), 1)
    assert digits.classify(frame).label == "7"


def test_a_damaged_video_is_an_error_in_its_place(tmp_path):
    clip = film(tmp_path / "clip.mp4", [SEVEN])
    clip.write_bytes(clip.read_bytes()[:200])
    lines = run("classify", digits_path(), clip, SEVEN, status=1).stdout.splitlines()
    assert "clip.mp4: error: The video is damaged" in lines[0]
    assert "seven.png: 7" in lines[1]


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    film(tmp_path / "other.mp4", [SEVEN])
    (tmp_path / "clip.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(ImageError, match="no common format"):
        next(frames(tmp_path / "clip.mp4", 1))


def test_without_the_extra_the_message_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImageError, match=r"\[video\]"):
        next(frames(b"", 1))
