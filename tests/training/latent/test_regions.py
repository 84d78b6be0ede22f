import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from agnosia.schemas.input_rule import InputRule
from agnosia_training.data.tensors import BACKGROUND, to_images
from agnosia_training.latent.discovery import discover_boxes
from agnosia_training.latent.first_look import CELLS
from agnosia_training.latent.regions import WHOLE, overlap
from agnosia_training.latent.scenes import cut, make_scene
from agnosia_training.latent.two_looks import LookRules, zoom


@given(st.integers(0, 999), st.integers(4, 48))
def test_the_graph_cuts_a_region_out_as_pillow_does(seed, side):
    random = np.random.default_rng(seed)
    pixels = random.integers(256, size=(40, 40, 3), dtype=np.uint8)
    box = np.float32([*random.uniform(0, 0.45, 2), *random.uniform(0.55, 1, 2)])
    ours = zoom(to_images(torch.from_numpy(pixels[None])), torch.from_numpy(box[None]), side)
    np.testing.assert_allclose(
        ours[0].int(), np.int32(cut(Image.fromarray(pixels), box, side)), atol=1
    )


@given(st.integers(8, 1024))
def test_every_size_gives_two_looks_and_an_input_that_shrinks_to_the_first(size):
    rules = LookRules.around(InputRule(size=size, channels=3))
    assert rules.input.size == (2 * size if size <= 512 else size)
    assert 0.5 * size <= rules.second.size <= 1.6 * size


@given(st.integers(0, 999))
def test_a_scene_shows_each_thing_in_its_own_box(seed):
    colours = (255, 0, 0), (0, 0, 255)
    things, ground = [Image.new("RGB", (9, 9), c) for c in colours], Image.new("RGB", (200, 200))
    scene, boxes = make_scene(things, ground, np.random.default_rng(seed))
    assert overlap(*torch.from_numpy(boxes)) == 0
    assert tuple(cut(scene, box, 5).getpixel((2, 2)) for box in boxes) == colours


def test_labels_alone_show_where_each_photos_thing_is():
    torch.manual_seed(0)
    labels, things = torch.tensor([0, 1] * 12 + [BACKGROUND]), torch.randn(2, 64)
    clutter = torch.randn(25, 1, 1, 64) + torch.randn(25, CELLS, CELLS, 64)
    cluttered, corners = clutter.clone(), torch.randint(CELLS - 2, (25, 2))
    for cells, label, (x, y) in zip(cluttered, labels, corners, strict=True):
        cells[y : y + 3, x : x + 3] = things[label] + torch.randn(3, 3, 64)
    found = discover_boxes(cluttered.flatten(1, 2), labels)
    assert overlap(found, torch.cat([corners, corners + 3], 1) / CELLS)[:-1].min() > 0.4
    assert found[-1].equal(WHOLE)

    clean = things[labels, None, None] + torch.randn(25, CELLS, CELLS, 64)
    assert discover_boxes(clean.flatten(1, 2), labels).equal(WHOLE.expand(25, 4))
