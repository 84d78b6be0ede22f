"""The review routes: see kept images in groups, label or delete them, and export them."""

import re
import tempfile
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Annotated

import numpy as np
from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import StreamingResponse

from agnosia.datasets.names import is_clutter, means_background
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
from agnosia.web.worker import worker_of

_NOT_IN_A_FOLDER_NAME = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]")

router = APIRouter(responses=ERRORS)


@router.get("/admin/review")
def read_review(request: Request) -> Review:
    """List the kept images."""
    queue, model = _queue(request)
    versions: dict[str, list[Entry]] = defaultdict(list)
    labelled: dict[str | None, list[KeptImage]] = defaultdict(list)
    for entry in queue.entries(model):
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
    "/admin/review/images/{image}",
    response_class=Response,
    responses={200: {"content": {kind: {"schema": FILE} for kind in ("image/jpeg", "image/png")}}},
)
def read_kept_image(request: Request, image: Annotated[int, Path(ge=1, le=LARGEST_ID)]) -> Response:
    """Give one kept image."""
    queue, model = _queue(request)
    content = queue.image(model, image)
    headers = {"Cache-Control": "no-store"}
    return Response(content, headers=headers, media_type=f"image/{_format(content)}")


@router.post("/admin/review/label")
def label_kept_images(request: Request, wish: Labelling) -> Changed:
    """Label images as a known class, a new class or background."""
    queue, model = _queue(request)
    label, classes = wish.label, worker_of(request).deployment.served.classifier.classes
    if label is not None and label not in classes:
        taken = [entry.label for entry in queue.entries(model) if entry.label]
        label = _class_name(label, [*taken, *classes])
    decided = wish.background or label is not None
    return Changed(images=queue.decide(model, wish.images, label, decided=decided))


@router.post("/admin/review/delete")
def delete_kept_images(request: Request, wish: Selection) -> Changed:
    """Delete images for good."""
    queue, model = _queue(request)
    return Changed(images=queue.delete(model, wish.images))


@router.get(
    "/admin/review/export",
    response_class=Response,
    responses={200: {"content": {"application/zip": {"schema": FILE}}}},
)
def export_review(request: Request) -> Response:
    """Give the labelled images as a zip of class folders, to unpack among the training images."""
    queue, model = _queue(request)
    worker = worker_of(request)
    classes = {name.casefold() for name in worker.deployment.served.classifier.classes}
    background = "_background" if "background" in classes else "background"
    file = tempfile.TemporaryFile(dir=worker.uploads)  # noqa: SIM115  The stream closes it.
    with zipfile.ZipFile(file, "w") as archive:
        for label, digest, content in queue.decided(model):
            # A class from an .npz file may have a name that no folder can.
            folder = _NOT_IN_A_FOLDER_NAME.sub("_", label or background).lstrip(".") or "_"
            archive.writestr(f"{folder}/{REVIEW_MARK}{digest}.{_format(content)}", content)
    headers = {"Content-Disposition": 'attachment; filename="review.zip"'}
    headers |= {"Content-Length": str(file.tell()), "Cache-Control": "no-store"}
    return StreamingResponse(_chunks(file), headers=headers, media_type="application/zip")


def _queue(request: Request) -> tuple[ReviewQueue, str]:
    worker = worker_of(request)
    if worker.review_writer is None:
        raise NotFoundError("No images are kept. Start the server with --keep N to review them.")
    return worker.review_writer.queue, worker.deployment.served.classifier.manifest.name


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
    if same := {other.casefold(): other for other in existing}.get(name.casefold()):
        return same
    if (
        not name
        or _NOT_IN_A_FOLDER_NAME.search(name)
        or is_clutter(name)
        or len(name.encode()) > 255
    ):
        raise DataError(
            "A class becomes a folder, so its name needs 1 to 255 bytes, no slash, and no dot "
            "at its start."
        )
    if means_background(name):
        raise DataError(f"Training takes a folder named {name!r} as background. Label it as that.")
    return name


def _format(content: bytes) -> str:
    return "png" if content.startswith(b"\x89PNG") else "jpeg"


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(limits.MIB):
            yield chunk
