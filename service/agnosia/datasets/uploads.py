"""Data that travels as uploaded files: packed by a client, and found again by the server."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from agnosia.datasets.archives import ZipMember, is_zip, too_many_files
from agnosia.datasets.arrays import read_npz
from agnosia.datasets.names import folder_names, is_clutter, readable_name
from agnosia.datasets.reading import Found, find_data, read_images
from agnosia.datasets.review_exports import follow_review_exports
from agnosia.datasets.tree import Folder, tree_of, zip_tree
from agnosia.errors import TooLargeError
from agnosia.imaging.sources import Source

MAX_UPLOADED_NPZ_BYTES = 256 * 2**20  # Arrays are held in memory, unlike the files of a zip.


def find_uploaded(files: Sequence[tuple[str, Path]], max_files: int, max_bytes: int) -> list[Found]:
    """List uploaded files, given by the client's name for each and where it lies now.

    Each zip or .npz file is a source of its own. The other files are one, with the folders that
    their names give. No name from a client reaches the file system.
    """
    found: list[Found] = []
    loose, count, size = [], 0, 0
    for name, path in files:
        if not is_zip(path):
            parts = [
                part
                for part in readable_name(name).replace("\\", "/").split("/")
                if part.strip(".")
            ]
            loose.append((parts, path))
        elif name.lower().endswith(".npz"):
            room = MAX_UPLOADED_NPZ_BYTES - sum(_array_bytes(one) for one in found)
            found.append(arrays := read_npz(path, name, room))
            count += len(arrays)
        else:
            found.append(root := follow_review_exports(zip_tree(path, name, max_files)))
            members = [f.source for _, one in root.walk() for f in (*one.images, *one.others)]
            count += len(members)
            size += sum(one.info.file_size for one in members if isinstance(one, ZipMember))
        if count + len(loose) > max_files:
            raise too_many_files("The upload", max_files)
        if size > max_bytes:
            raise TooLargeError(
                f"The samples, unpacked, are past the limit of {max_bytes >> 30} GiB."
            )
    kept = [(parts, path) for parts, path in loose if not any(map(is_clutter, parts))]
    return [*found, tree_of(Folder("", "", zipped=True), kept)] if kept else found


def files_to_upload(path: Path) -> Iterator[tuple[str, Source]]:
    """Yield the names and contents for a zip that the server reads as the commands read `path`."""
    found = find_data(path)
    if isinstance(found, Folder):
        for above, folder in found.walk((found.base or "images",)):
            for file in (*folder.images, *folder.others):
                yield "/".join((*above, file.base)), file.source
        return
    samples = found if isinstance(found, list) else read_images(path)
    folders = folder_names(sample.label for sample in samples if sample.label is not None)
    for number, sample in enumerate(samples):
        inside = "" if sample.label is None else f"{folders[sample.label]}/"
        yield f"samples/{inside}{number} {sample.file_name}", sample.source


def _array_bytes(found: Found) -> int:
    return sum(getattr(s.source, "nbytes", 0) for s in found) if isinstance(found, list) else 0
