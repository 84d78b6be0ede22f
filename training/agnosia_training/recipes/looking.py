"""Run a frozen backbone's two looks over the training photos, one look at a time and cached."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from agnosia.imaging.decoding import Pixels, decode
from agnosia.schemas.arrays import Floats, Indexes
from agnosia.system.parallel import map_chunks
from agnosia.system.progress import Reporter
from agnosia_training.data.corpus import Corpus
from agnosia_training.data.folds import NO_FOLD
from agnosia_training.data.tensors import to_images
from agnosia_training.features.extractor import Extractor
from agnosia_training.latent import scenes
from agnosia_training.latent.finder import FinderTraining, Marked
from agnosia_training.latent.first_look import Glance
from agnosia_training.latent.two_looks import LookRules, stack_looks, zoom

_SCENES, _THINGS = 100, 2  # The finder learns from so many scenes, with so many things in each.
_GROUNDS = 24  # For the head's examples, which show only a thing's margin.
_CHUNK = 8


@dataclass(frozen=True)
class Looking:
    """`first` takes the graph's input, and `second` a region of it."""

    corpus: Corpus
    rules: LookRules
    first: Extractor
    second: Extractor
    cell_width: int
    reporter: Reporter

    def unpack(self, packed: Floats) -> Glance:
        return Glance.unpack(torch.from_numpy(packed), self.cell_width)

    def both_looks(self, packed: Floats, finders: FinderTraining, folds: Indexes) -> Tensor:
        """Return `stack_looks` of the corpus. A photo's finder knows nothing of its fold."""
        boxes = torch.zeros(len(packed), 4)
        for fold in np.unique(folds):
            rows = np.flatnonzero(folds == fold)
            finder = finders.finder(None if fold == NO_FOLD else torch.from_numpy(rows))
            for block in np.array_split(rows, len(rows) // 256 + 1):
                boxes[block.tolist()] = finder(self.unpack(packed[block].astype(np.float32)))

        def region(row: int) -> Pixels:
            image = to_images(torch.tensor(self._pixels(row)[None]))
            return zoom(image, boxes[row], self.rules.second.size)[0].numpy()

        regions = self._embed(self.second, "Looking closer", region, range(len(packed)))
        return stack_looks(self.unpack(packed).embedding.float(), torch.from_numpy(regions), boxes)

    def in_scenes(self, boxes: Tensor, random: np.random.Generator) -> Marked:
        """Take the first look at scenes made of some photos' things."""
        side, factor = self.rules.first.size, self.rules.input.size // self.rules.first.size
        rows = np.resize(random.permutation(np.flatnonzero(self.corpus.known)), (_SCENES, _THINGS))
        things = self._things(np.unique(rows), boxes, side)
        places, generators = torch.zeros(_SCENES, _THINGS, 4), random.spawn(_SCENES)

        def scene(number: int) -> Pixels:
            ground = scenes.make_ground([*things.values()], side, generators[number])
            shown = [things[row] for row in rows[number].tolist()]
            picture, found = scenes.make_scene(shown, ground, generators[number])
            places[number] = torch.from_numpy(found)
            return np.asarray(picture).repeat(factor, 0).repeat(factor, 1)

        packed = self._embed(self.first, "Making scenes", scene, range(_SCENES))
        return Marked(self.unpack(packed), places, torch.from_numpy(rows))

    def as_found(self, boxes: Tensor, random: np.random.Generator) -> Tensor:
        """Embed each known photo's thing as the second look would see it in a scene."""
        rows, size = np.flatnonzero(self.corpus.known), self.rules.input.size
        some = [*self._things(random.permutation(rows)[:_GROUNDS], boxes, size // 2).values()]
        small = (scenes.make_ground(some, size // 2, random) for _ in range(_GROUNDS))
        grounds = [ground.resize((size, size)) for ground in small]
        generators = random.spawn(len(boxes))

        def view(row: int) -> Pixels:
            thing, ground = self._thing(row, boxes, size), grounds[row % _GROUNDS]
            return np.asarray(
                scenes.as_found(thing, ground, self.rules.second.size, generators[row])
            )

        return torch.from_numpy(self._embed(self.second, "Making examples", view, rows.tolist()))

    def _pixels(self, row: int) -> Pixels:
        return decode(self.corpus.samples[row].source, self.rules.input).pixels

    def _thing(self, row: int, boxes: Tensor, side: int) -> Image.Image:
        return scenes.cut(Image.fromarray(self._pixels(row)), boxes[row].numpy(), side)

    def _things(self, rows: Indexes, boxes: Tensor, side: int) -> dict[int, Image.Image]:
        def cut(chunk: list[int]) -> list[tuple[int, Image.Image]]:
            return [(row, self._thing(row, boxes, side)) for row in chunk]

        return dict(map_chunks(cut, rows.tolist(), _CHUNK))

    def _embed(
        self, extractor: Extractor, title: str, make: Callable[[int], Pixels], rows: Sequence[int]
    ) -> Floats:
        def embed(chunk: list[int]) -> list[Floats]:
            embedded = extractor.embed(np.stack([make(row) for row in chunk]))
            advance(len(chunk))
            return [result.embedding for result in embedded]

        # The engine would start threads of its own for more than one batch.
        batch = 1 if extractor.device == "cpu" else _CHUNK
        with self.reporter.task(title, len(rows)) as advance:
            return np.stack(list(map_chunks(embed, rows, batch)))
