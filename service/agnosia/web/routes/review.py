"""The review routes: see kept images in groups, label or delete them, and export them."""

import tempfile
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Annotated

import numpy as np
from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import StreamingResponse

from agnosia.datasets.names import (
    folder_names,
    is_clutter,
    means_background,
    safe_name,
    spelling_key,
)
from agnosia.datasets.samples import REVIEW_MARK
from agnosia.errors import DataError, NotFoundError
from agnosia.schemas.review import (
    LARGEST_ID,
    Changed,
    Group,
    KeptImage,
    LabelledGroup,
    Labelling,
    Review,
    Selection,
)
from agnosia.store.review import Entry, ReviewQueue
from agnosia.web import limits
from agnosia.web.routes.openapi import ERRORS, FILE
from agnosia.web.transport.admission import model_of, worker_of

router = APIRouter(responses=ERRORS)


@router.get("/review")
def read_review(request: Request) -> Review:
    """List the kept images."""
    queue = _queue(request)
    versions: dict[str, list[Entry]] = defaultdict(list)
    labelled: dict[str | None, list[KeptImage]] = defaultdict(list)
    for entry in queue.entries():
        if entry.decided:
            labelled[entry.label].append(entry.image)
        else:
            versions[entry.model_version].append(entry)
    groups = [group for entries in versions.values() for group in _groups(entries)]
    return Review(
        keep=queue.size,
        groups=sorted(groups, key=lambda group: (-len(group.images), -group.images[0].id)),
        labelled=[LabelledGroup(label=label, images=images) for label, images in labelled.items()],
    )


@router.get(
    "/review/images/{image}",
    response_class=Response,
    responses={200: {"content": {kind: {"schema": FILE} for kind in ("image/jpeg", "image/png")}}},
)
def read_kept_image(request: Request, image: Annotated[int, Path(ge=1, le=LARGEST_ID)]) -> Response:
    """Give one kept image."""
    queue = _queue(request)
    content = queue.image(image)
    headers = {"Cache-Control": "no-store"}
    return Response(content, headers=headers, media_type=f"image/{_format(content)}")


@router.post("/review/label")
def label_kept_images(request: Request, wish: Labelling) -> Changed:
    """Label images as a known class, a new class or background."""
    queue = _queue(request)
    label, classes = wish.label, model_of(request).deployment.served.classifier.classes
    if label is not None and label not in classes:
        taken = [entry.label for entry in queue.entries() if entry.label]
        label = _class_name(label, [*taken, *classes])
    decided = wish.background or label is not None
    return Changed(images=queue.decide(wish.images, label, decided=decided))


@router.post("/review/delete")
def delete_kept_images(request: Request, wish: Selection) -> Changed:
    """Delete images for good."""
    queue = _queue(request)
    return Changed(images=queue.delete(wish.images))


@router.get(
    "/review/export",
    response_class=Response,
    responses={200: {"content": {"application/zip": {"schema": FILE}}}},
)
def export_review(request: Request) -> Response:
    """Give the labelled images as a zip of class folders, to unpack among the training images."""
    queue = _queue(request)
    classes = model_of(request).deployment.served.classifier.classes
    background = "_background" if "background" in map(spelling_key, classes) else "background"
    labels = [*classes, *(entry.label for entry in queue.entries() if entry.label)]
    folders = folder_names(labels, taken=[background])
    folders |= {name: name for name in classes if _may_be_a_training_folder(name)}
    file = tempfile.TemporaryFile(dir=worker_of(request).uploads)  # noqa: SIM115  The stream closes it.
    with zipfile.ZipFile(file, "w") as archive:
        for label, digest, content in queue.decided():
            folder = background if label is None else folders.get(label) or safe_name(label)
            archive.writestr(f"{folder}/{REVIEW_MARK}{digest}.{_format(content)}", content)
    headers = {"Content-Disposition": 'attachment; filename="review.zip"'}
    headers |= {"Content-Length": str(file.tell()), "Cache-Control": "no-store"}
    return StreamingResponse(_chunks(file), headers=headers, media_type="application/zip")


def _queue(request: Request) -> ReviewQueue:
    model = model_of(request)
    if model.review_writer is None:
        raise NotFoundError("No images are kept. Start the server with --keep N to review them.")
    return model.review_writer.queue(model.deployment.served)


def _groups(entries: list[Entry]) -> list[Group]:
    """Merge groups while their images are, on average, within the model's group distance."""
    from scipy.cluster.hierarchy import fcluster, linkage  # Slow to import.

    sketches = np.array([entry.sketch for entry in entries])
    numbers = fcluster(linkage(sketches, "average"), 1, "distance") if len(entries) > 1 else [1]
    groups: dict[int, list[KeptImage]] = defaultdict(list)
    for number, entry in zip(numbers, entries, strict=True):
        groups[number].append(entry.image)
    return [Group(images=images) for images in groups.values()]


def _class_name(text: str, existing: list[str]) -> str:
    """Return a name that comes back unchanged from a folder, or the existing one that it means."""
    name = unicodedata.normalize("NFC", text.strip())
    if same := {spelling_key(other): other for other in existing}.get(spelling_key(name)):
        return same
    if safe_name(name) != name:
        raise DataError(
            "A class becomes a folder, so its name can have no slash, nor anything else that some "
            f"system forbids. In place of {name!r}, {safe_name(name)!r} would do."
        )
    if means_background(name):
        raise DataError(f"Training takes a folder named {name!r} as background. Label it as that.")
    return name


def _may_be_a_training_folder(name: str) -> bool:
    """Such a class keeps its name, even one that Windows forbids, so the export merges with it."""
    return name.isprintable() and not {"/", "\\"} & set(name) and not is_clutter(name or ".")


def _format(content: bytes) -> str:
    return "png" if content.startswith(b"\x89PNG") else "jpeg"


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(limits.MIB):
            yield chunk
