"""Random changes to batches of N×C×H×W images from 0 to 1, on whichever device holds them."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def uniform(images: Tensor, low: float, high: float) -> Tensor:
    """Draw one number an image, shaped to broadcast over it."""
    return torch.empty(len(images), 1, 1, 1, device=images.device).uniform_(low, high)


def sometimes(chance: float, changed: Tensor, images: Tensor) -> Tensor:
    return torch.where(uniform(images, 0, 1) < chance, changed, images)


def warp(
    images: Tensor,
    *,
    zoom: tuple[float, float],
    degrees: float = 0,
    shear: float = 0,
    stretch: float = 0,
    shift: float = 0,
    padding: str = "border",
) -> Tensor:
    """Apply a random affine map to each image. `shift` is a share of the side."""
    turn, slant, aspect, x, y = torch.rand(5, len(images), device=images.device) * 2 - 1
    turn = turn * math.radians(degrees)
    scale = uniform(images, *zoom).flatten()
    wide = scale * (aspect * stretch).exp()
    cos, sin = turn.cos(), turn.sin()
    rows = [cos / wide, (slant * shear - sin) / wide, 2 * shift * x]
    rows += [sin / scale, cos / scale, 2 * shift * y]
    theta = torch.stack(rows, 1).view(-1, 2, 3)
    grid = functional.affine_grid(theta, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def dilate(images: Tensor) -> Tensor:
    """Grow light areas by one pixel on each side."""
    padded = functional.pad(images, (1, 1, 1, 1))
    rows = padded[..., :-2].maximum(padded[..., 1:-1]).maximum(padded[..., 2:])
    return rows[..., :-2, :].maximum(rows[..., 1:-1, :]).maximum(rows[..., 2:, :])


def thinner(glyphs: Tensor) -> Tensor:
    """Wear strokes down to their middles, as a finer pen would draw them."""
    core = glyphs * functional.avg_pool2d(glyphs, 3, 1, 1) ** uniform(glyphs, 1, 4)
    return core / core.amax((1, 2, 3), keepdim=True).clamp(min=1e-3)


def jitter(images: Tensor) -> Tensor:
    """Change small images in ways that keep any label. No flip: it turns b into d."""
    moved = warp(images, zoom=(0.9, 1.1), degrees=11, shear=0.12, stretch=0.12, shift=0.06)
    return sometimes(0.85, _crisper(moved), images)


def restyle(glyphs: Tensor) -> Tensor:
    """Vary a glyph's stroke and width as pens and fonts do."""
    bolder = sometimes(0.15, torch.lerp(glyphs, dilate(glyphs), uniform(glyphs, 0, 0.8)), glyphs)
    moved = warp(
        sometimes(0.2, thinner(glyphs), bolder),
        zoom=(0.92, 1.08),
        degrees=11,
        shear=0.15,
        stretch=0.2,
        shift=0.04,
    )
    return sometimes(0.8, _crisper(moved), glyphs)


def reframe(photos: Tensor) -> Tensor:
    """Show photos a little nearer, further, tilted, lighter or darker."""
    moved = warp(
        photos, zoom=(0.8, 1.5), degrees=12, stretch=0.15, shift=0.06, padding="reflection"
    )
    return (sometimes(0.75, moved, photos) * uniform(photos, 0.85, 1.15)).clamp(0, 1)


def _crisper(images: Tensor) -> Tensor:
    """Warping blurs. Left so, a network learns that sharp images are background."""
    pivot = uniform(images, 0.2, 0.7)
    return ((images - pivot) * uniform(images, 1, 1.7) + pivot).clamp(0, 1)
