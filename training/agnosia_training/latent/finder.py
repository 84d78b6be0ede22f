"""Find the box around the thing in an image that looks most like one of the classes.

Likeness to each class's mean features says where the thing is. A small network reads that map and
the outlines, and says how far the thing reaches. It never sees the features themselves, so what it
learns from made scenes holds in real ones.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.latent.first_look import CELLS, GRID, OUTLINES, Glance
from agnosia_training.latent.regions import WHOLE, area, centre_weights, overlap, resample
from agnosia_training.methods.head.layers import ClassSpread, Whitening

# These were chosen on training photos of Grocery and of `objects`, pasted into VOC's.
_SHRINKAGE = 0.007
_SHARPNESS = 20  # A place's vote is exp(this × its likeness).
_REACH = 0.15  # Only places about this near the best one vote, so that two things do not merge.
# Where a box's side may lie. The last bits of a sum, which vary with the batch, then move no pixel.
_EDGES = 72
_TYPICAL_MARGIN = 0.17  # From a place to the sides of its box.
_WIDTH, _DILATIONS = 16, (1, 2, 3)
_STEPS, _BATCH, _LEARNING_RATE = 300, 12, 0.01
_WHITENED_CELLS = 4000

_PLACES = (torch.cartesian_prod(torch.arange(GRID), torch.arange(GRID)).flip(1) + 0.5) / GRID


class Templates(nn.Module):
    """Each class's mean features. Gives each place's likeness to the nearest, as N×1×GRID×GRID."""

    means: Tensor

    def __init__(self, whitening: Whitening, sums: Tensor) -> None:
        super().__init__()
        self.whitening = whitening
        self.register_buffer("means", functional.normalize(sums))

    def forward(self, cells: Tensor) -> Tensor:
        likeness = (_directions(self.whitening, _distinct(cells)) @ self.means.T).amax(2)
        return resample(torch.unflatten(likeness, 1, (1, CELLS, CELLS)), WHOLE, GRID)


class BoxNetwork(nn.Module):
    """From the maps of likeness and outlines to the box of the thing at each place."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(1 + OUTLINES, _WIDTH, 1), nn.Conv2d(_WIDTH, 4, 1)
        self.blocks = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=step, dilation=step) for step in _DILATIONS
        )

    def forward(self, likeness: Tensor, outlines: Tensor) -> Tensor:
        hidden = self.first(torch.cat([3 * likeness, outlines], 1))
        for block in self.blocks:
            hidden = hidden + block(hidden).relu()
        margins = _TYPICAL_MARGIN * (0.3 * self.last(hidden).flatten(2).mT).clamp(-1.5, 2.0).exp()
        return torch.cat([_PLACES - margins[..., :2], _PLACES + margins[..., 2:]], 2).clamp(0, 1)


class Finder(nn.Module):
    """Gives N×4 boxes. Each is a weighted mean, so rounding in the backbone moves it little."""

    def __init__(self, templates: Templates, network: BoxNetwork) -> None:
        super().__init__()
        self.templates, self.network = templates, network

    def forward(self, glance: Glance) -> Tensor:
        likeness: Tensor = self.templates(glance.cells)
        offsets = _PLACES - _PLACES[likeness.flatten(1).argmax(1)][:, None]
        votes = _SHARPNESS * likeness.flatten(1) - offsets.square().sum(2) / (2 * _REACH**2)
        boxes: Tensor = self.network(likeness, glance.outlines)
        return torch.round((votes.softmax(1)[..., None] * boxes).sum(1) * _EDGES) / _EDGES


class Marked(NamedTuple):
    """Pictures that each show K things: their N×K×4 boxes, and the N×K photos that they are."""

    glance: Glance
    boxes: Tensor
    rows: Tensor


class FinderTraining:
    """Fits finders on the training photos and on scenes made of them. `labels` are the photos'."""

    def __init__(self, photos: Marked, scenes: Marked, labels: Tensor) -> None:
        self._labels = labels
        self._whitening = fit_whitening(_distinct(scenes.glance.cells.float()))
        described = torch.cat([_describe(self._whitening, part) for part in (photos, scenes)])
        rows = torch.cat([photos.rows.flatten(), scenes.rows.flatten()])
        self._of_photo = torch.zeros(len(labels), described.shape[1]).index_add(0, rows, described)
        self._of_class = self._sums(torch.arange(len(labels)))

        # Each scene is mapped as a new one would be: by templates made without its own things.
        pairs = zip(scenes.rows, scenes.glance.cells.float(), strict=True)
        likeness = torch.cat([self._templates(own.unique())(cells[None]) for own, cells in pairs])
        self._network = _fit_network(likeness, scenes.glance.outlines.float(), scenes.boxes)

    def finder(self, without: Tensor | None = None) -> Finder:
        """Return a finder, whose templates may know nothing of some photos."""
        return Finder(self._templates(without), self._network)

    def _templates(self, without: Tensor | None) -> Templates:
        sums = self._of_class if without is None else self._of_class - self._sums(without)
        return Templates(self._whitening, sums)

    def _sums(self, rows: Tensor) -> Tensor:
        rows = rows[self._labels[rows] != BACKGROUND]
        sums = torch.zeros(int(self._labels.max()) + 1, self._of_photo.shape[1])
        return sums.index_add(0, self._labels[rows], self._of_photo[rows])


def _distinct(cells: Tensor) -> Tensor:
    """A backbone mixes the whole scene into every cell. This takes it out again."""
    return cells - cells.mean(1, keepdim=True)


def fit_whitening(cells: Tensor) -> Whitening:
    """Learn how cells vary, from a sample of N×CELLS²×width."""
    images, places = (torch.randint(count, (_WHITENED_CELLS,)) for count in cells.shape[:2])
    sample = functional.normalize(cells[images, places].float())
    spread = ClassSpread.of(sample, torch.zeros(len(sample), dtype=torch.long))
    whitening = Whitening(spread, _SHRINKAGE)
    whitening.centre = spread.means[0]
    return whitening


def _directions(whitening: Whitening, features: Tensor) -> Tensor:
    return functional.normalize(whitening(functional.normalize(features, dim=-1)), dim=-1)


def _describe(whitening: Whitening, pictures: Marked) -> Tensor:
    """Pool each box's features, less those of its picture as far as that shows other things."""
    rest = 1 - area(pictures.boxes)[..., None]
    weights = centre_weights(pictures.boxes, CELLS) - rest / CELLS**2
    blocks = zip(torch.split(weights, 256), torch.split(pictures.glance.cells, 256), strict=True)
    pooled = torch.cat([some @ cells.float() for some, cells in blocks])
    return _directions(whitening, pooled).flatten(0, 1)


def _fit_network(likeness: Tensor, outlines: Tensor, boxes: Tensor) -> BoxNetwork:
    """Teach each place in a thing the box of that thing, by their intersection over union."""
    network = BoxNetwork()
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, _STEPS)
    for step in range(_STEPS):
        rows = torch.randint(len(boxes), (_BATCH,))
        maps, wanted = (likeness[rows], outlines[rows]), boxes[rows]
        if step % 2:
            maps = maps[0].flip(3), maps[1].flip(3)
            wanted = (torch.tensor([1, 0, 1, 0]) - wanted[..., [2, 1, 0, 3]]).abs()
        overlaps = overlap(network(*maps)[:, None], wanted[:, :, None])
        optimizer.zero_grad()
        (-overlaps * centre_weights(wanted, GRID)).sum(2).mean().backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        schedule.step()
    return network.requires_grad_(False).eval()
