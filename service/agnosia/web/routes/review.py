"""The review routes: see kept images in groups, label or delete them, and export them."""

import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Annotated

from fastapi import APIRouter, Path, Request, Response
from fastapi.responses import StreamingResponse

from agnosia.datasets.names import means_background, safe_name, spelling_key
from agnosia.errors import DataError, NotFoundError
from agnosia.imaging.decoding import decode
from agnosia.imaging.opening import MAX_SIDE
from agnosia.schemas.review import (
    LARGEST_ID,
    Changed,
    Decision,
    Group,
    Images,
    KeptImage,
    Labelled,
    LabelledGroup,
    Labelling,
    Review,
    Selection,
)
from agnosia.serving.grouping import group_entries, update_sketches
from agnosia.serving.pictures import encode_picture, picture_format
from agnosia.serving.review_export import write_export
from agnosia.store.review import Entry, ReviewQueue
from agnosia.web import limits
from agnosia.web.routes.openapi import ERRORS, FILE
from agnosia.web.transport.admission import model_of, worker_of

router = APIRouter(responses=ERRORS)


@router.get("/review")
def read_review(request: Request) -> Review:
    """List the kept images."""
    queue, classifier = _queue(request), model_of(request).deployment.served.classifier

    def outdated(entries: list[Entry]) -> list[Entry]:
        return [e for e in entries if not e.decided and e.model_version != classifier.model_version]

    if earlier := outdated(entries := queue.entries()):
        update_sketches(queue, earlier, classifier)
        entries = queue.entries()
    labelled: dict[str | None, list[KeptImage]] = defaultdict(list)
    for entry in entries:
        if entry.decided:
            labelled[entry.label].append(entry.image)
    return Review(
        keep=queue.size,
        groups=_groups([entry for entry in entries if not entry.decided]),
        labelled=[LabelledGroup(label=label, images=images) for label, images in labelled.items()],
        regrouping=len(outdated(entries)),
    )


@router.post("/review/split")
def split_kept_images(request: Request, wish: Images) -> list[Group]:
    """Divide images in two by likeness. This changes nothing."""
    chosen = set(wish.images)
    return _groups([entry for entry in _queue(request).entries() if entry.image.id in chosen], 2)


@router.get(
    "/review/images/{image}",
    response_class=Response,
    responses={200: {"content": {kind: {"schema": FILE} for kind in ("image/jpeg", "image/png")}}},
)
def read_kept_image(
    request: Request, image: Annotated[int, Path(ge=1, le=LARGEST_ID)], heat_map: bool = False
) -> Response:
    """Give one kept image, on request with the present model's heat map drawn over it."""
    content = _queue(request).image(image)
    classifier = model_of(request).deployment.served.classifier
    if heat_map and classifier.has_heat_map:
        rule = classifier.manifest.input
        (verdict,), _ = classifier.judge([decode(content, rule)], heat_maps=[True])
        content, _ = encode_picture(content, MAX_SIDE, rule, verdict.heat_map)
    headers = {"Cache-Control": "no-store"}
    return Response(content, headers=headers, media_type=f"image/{picture_format(content)}")


@router.post("/review/label", response_model_exclude_none=True)
def label_kept_images(request: Request, wish: Labelling) -> Labelled:
    """Label images as a known class, a new class or background."""
    queue = _queue(request)
    label, classes = wish.label, model_of(request).deployment.served.classifier.classes
    if label is not None and label not in classes:
        chosen = set(wish.images)
        taken = [e.label for e in queue.entries() if e.label and e.image.id not in chosen]
        label = _class_name(label, [*taken, *classes])
    decision = Decision(label=label, background=wish.background)
    changed = queue.decide(wish.images, decision, wish.expect)
    return Labelled(images=changed, spelled=None if label == wish.label else label)


@router.post("/review/delete")
def delete_kept_images(request: Request, wish: Selection) -> Changed:
    """Delete images for good."""
    queue = _queue(request)
    return Changed(images=queue.delete(wish.images, wish.expect))


@router.get(
    "/review/export",
    response_class=Response,
    responses={200: {"content": {"application/zip": {"schema": FILE}}}},
)
def export_review(request: Request) -> Response:
    """Give the labelled images as a zip of class folders, to unpack among the training images."""
    queue = _queue(request)
    classes = model_of(request).deployment.served.classifier.classes
    file = tempfile.TemporaryFile(dir=worker_of(request).uploads)  # noqa: SIM115  The stream closes it.
    write_export(queue, classes, file)
    headers = {"Content-Disposition": 'attachment; filename="review.zip"'}
    headers |= {"Content-Length": str(file.tell()), "Cache-Control": "no-store"}
    return StreamingResponse(_chunks(file), headers=headers, media_type="application/zip")


def _queue(request: Request) -> ReviewQueue:
    model = model_of(request)
    if model.review_writer is None:
        raise NotFoundError("No images are kept. Start the server with --keep N to review them.")
    return model.review_writer.queue(model.deployment.served)


def _groups(entries: list[Entry], parts: int | None = None) -> list[Group]:
    return [Group(images=[e.image for e in group]) for group in group_entries(entries, parts)]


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


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(limits.MIB):
            yield chunk
