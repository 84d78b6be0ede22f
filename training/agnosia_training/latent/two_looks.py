"""Look twice: at the whole image, and then, enlarged, at the region that the first look found."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from agnosia.schemas.choices import Ensemble
from agnosia.schemas.input_rule import InputRule
from agnosia_training.latent.finder import Finder
from agnosia_training.latent.first_look import Glance
from agnosia_training.latent.fusion import AverageFusion
from agnosia_training.latent.regions import WHOLE, resample
from agnosia_training.networks.open_set import Activations, Head

FIRST_LOOK_SIZE = 288  # With a second look at 224 pixels, the two cost 2.65 passes at 224.
_SECOND_LOOK_SHARE = 224 / 288
_LARGEST_INPUT = 1024
_STRIDE = 32  # A backbone's usual one. A side that it divides wastes no cell.


class LookRules(NamedTuple):
    """The rules of the graph's input and of the backbone's two passes."""

    input: InputRule
    first: InputRule
    second: InputRule

    @classmethod
    def around(cls, first: InputRule) -> Self:
        """The input has twice the first look's side where it can, to keep a region's detail."""
        factor = min(2, _LARGEST_INPUT // first.size)
        second = round(first.size * _SECOND_LOOK_SHARE / _STRIDE) * _STRIDE or first.size
        return cls(first.changed(size=factor * first.size), first, first.changed(size=second))


class Shrink(nn.Module):
    """Brings the input down to the first look's side."""

    def __init__(self, rules: LookRules) -> None:
        super().__init__()
        self.factor = rules.input.size // rules.first.size

    def forward(self, images: Tensor) -> Tensor:
        # A mean of four bytes is often halfway between two. The nudge rounds those one way.
        return _to_bytes(functional.avg_pool2d(images, self.factor) + 0.1 / 255)


class TwoLooks(nn.Module):
    """Gives `stack_looks` of its images. `first` and `second` take N×H×W×3 bytes, as graphs do."""

    def __init__(
        self, first: nn.Module, finder: Finder, second: nn.Module, rules: LookRules, cell_width: int
    ) -> None:
        super().__init__()
        self.shrink, self.first, self.finder, self.second = Shrink(rules), first, finder, second
        self.side, self.cell_width = rules.second.size, cell_width

    def forward(self, images: Tensor) -> Tensor:
        glance = Glance.unpack(self.first(self.shrink(images)), self.cell_width)
        boxes = self.finder(glance)
        return stack_looks(glance.embedding, self.second(zoom(images, boxes, self.side)), boxes)


def zoom(images: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Cut each image's box out, as N×side×side×3 bytes."""
    return _to_bytes(resample(images, boxes, side))


def stack_looks(whole: Tensor, region: Tensor, boxes: Tensor) -> Tensor:
    """Return N×3×D: the embeddings of the whole and of the region, and the box padded with 0."""
    return torch.stack([whole, region, functional.pad(boxes, (0, whole.shape[1] - 4))], 1)


class TwoLooksHead(Head):
    """The root head judges the whole image, and the part head its region, with F times `gain`.

    With `latent`, the look with the longer F decides alone: in clutter, the other sees nothing.
    """

    def __init__(self, root: Head, part: Head, gain: float, kind: Ensemble) -> None:
        super().__init__(root.features, root.logits.in_features, root.logits.out_features)
        self.logits, self.part, self.gain, self.kind = root.logits, part, gain, kind

    def forward(self, embedding: Tensor) -> Activations:
        root = super().forward(embedding[:, 0])
        features = self.gain * self.part.features(embedding[:, 1])
        logits = self.part.logits(features)
        if self.kind == "average":
            return AverageFusion().forward(root, Activations(logits[:, None], features[:, None]))
        zoomed = features.norm(dim=1, keepdim=True) > root.features.norm(dim=1, keepdim=True)
        return Activations(
            torch.where(zoomed, logits, root.logits),
            torch.where(zoomed, features, root.features),
            torch.where(zoomed, embedding[:, 2, :4], WHOLE),
        )


def _to_bytes(images: Tensor) -> Tensor:
    return (255 * images).round().permute(0, 2, 3, 1).to(torch.uint8)
