"""Background images made from nothing, or from the images at hand.

A network only rejects the kinds of thing that its background resembles, and users rarely bring
blanks, noise, close-ups or clutter.
"""

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from agnosia.imaging import glyphs
from agnosia.imaging.decoding import Pixels
from agnosia_training.data.augment import dilate, sometimes, uniform, warp
from agnosia_training.data.tensors import to_images


def textures(like: Tensor) -> Tensor:
    """Make blanks, noise, clouds and blobs, one for each image of `like`."""
    count, channels, side, _ = like.shape
    field = torch.zeros_like(like)
    for cells in (3, 6, 12, side):
        noise = torch.randn(count, channels, cells, cells, device=like.device)
        noise = torch.lerp(noise[:, :1], noise, uniform(like, 0, 1))
        field += functional.interpolate(noise, side, mode="bilinear") * uniform(like, 0, 1) ** 3
    contrast = sometimes(0.1, uniform(like, 0, 0), uniform(like, -3, 2).exp())
    return (field * contrast + uniform(like, -0.1, 1.1)).clamp(0, 1)


def texture_pixels(height: int, width: int, count: int = 48) -> Pixels:
    """Return the same colour textures at every call, as N×H×W×3 bytes."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        images = textures(torch.zeros(count, 3, *[max(height, width)] * 2))[..., :height, :width]
    return (images * 255).byte().permute(0, 2, 3, 1).numpy()


def clutter(images: Tensor) -> Tensor:
    """Overlay or splice turned images, so that their parts no longer make one thing."""
    first = warp(images, zoom=(0.7, 1.3), degrees=180, shift=0.15)
    second = warp(images.roll(1, 0), zoom=(0.7, 1.3), degrees=180, shift=0.15)
    half = images.shape[-1] // 2
    spliced = torch.cat([first[..., half:], second[..., :half]], -1)
    return sometimes(0.25, spliced, first.maximum(second))


def distort(background: Tensor) -> Tensor:
    """Widen real background: whatever is done to it, it is still none of the classes."""
    images = warp(background, zoom=(1.05, 1.55), degrees=8, shear=0.15, stretch=0.3, shift=0.04)
    for _ in range(2):
        images = sometimes(0.4, dilate(images), images)
    images = sometimes(0.5, (images * 4 - 1).clamp(0, 1), images)
    images = sometimes(0.15, images.transpose(2, 3), images)
    return sometimes(0.1, 1 - images, images)


def scribbles(images: Tensor) -> Tensor:
    """Draw a few random curves in light ink, on black or over the given images."""
    count, _, side, _ = images.shape
    curves, points = 3, 24
    t = torch.linspace(0, 1, points, device=images.device)[:, None]
    bezier = torch.cat([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3], 1)
    controls = torch.rand(count, curves, 4, 2, device=images.device) * 1.1 - 0.05
    path = (bezier @ controls).flatten(1, 2) * side
    offsets = (torch.arange(side, device=images.device) - path[..., None]).square()
    distance = offsets[:, :, 0, :, None] + offsets[:, :, 1, None, :]
    distance = distance.view(count, curves, points, side, side)
    radius = uniform(images, 0.035, 0.075) * side
    ink = (radius - distance.amin(2).sqrt() + 0.3).clamp(0, 1)
    pair = ink[:, :2].amax(1, keepdim=True)
    alone = sometimes(0.6, pair.maximum(ink[:, 2:]), pair)
    return sometimes(0.4, sometimes(0.5, pair, ink[:, :1]).maximum(images), alone)


def as_glyphs(images: Tensor) -> Tensor:
    """Pass images through the glyph input rule, as every image that the network meets will be."""
    planes = (images[:, 0] * 255).byte().cpu().numpy()
    pixels = np.stack([glyphs.isolate(Image.fromarray(plane), len(plane))[0] for plane in planes])
    return to_images(torch.from_numpy(pixels).to(images.device))
