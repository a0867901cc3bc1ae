"""Writing each image's tags to its XMP sidecars. The images themselves are only read."""

import errno
import os
import posixpath
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow.compute as pc

from cmlmi_spark.errors import InputError
from cmlmi_spark.export.destinations import check_folder, check_images
from cmlmi_spark.export.exporting import Outcome, Share, Upserts
from cmlmi_spark.export.json_records import training_of
from cmlmi_spark.export.selection import LeftOut
from cmlmi_spark.export.xmp_editing import Known, Sidecar, Tags
from cmlmi_spark.images.file_names import is_camera_raw, local_path
from cmlmi_spark.images.files import FAULTS, read_file
from cmlmi_spark.images.keywords import (
    ILLEGIBLE,
    find_keywords,
    is_anothers_sidecar,
    models_words,
    without,
)
from cmlmi_spark.images.xmp import sidecar_names
from cmlmi_spark.index.reader import Index, IndexedImage
from cmlmi_spark.runners.runner import Runner
from cmlmi_spark.storage import Folder, local
from cmlmi_spark.verdicts.standing import Verdicts


class Skipped(Exception):
    """The message is a reason for users."""


@dataclass(frozen=True)
class Sidecars:
    index: Index
    root: Folder
    """The collection, or a folder that gets the same tree."""
    short_names: bool
    """Whether a new sidecar is a.xmp rather than a.jpg.xmp."""

    def __post_init__(self) -> None:
        check_folder(self.root)
        check_images(self.index.collection)

    def write(self, shares: Sequence[Share], runner: Runner) -> Outcome:
        """A deleted image's sidecar is its owner's to remove."""
        # An image with no tag may have earlier ones to lose.
        upserts = [replace(it, keeps_empty=True) for it in shares if isinstance(it, Upserts)]
        write_share = partial(
            self._write_share, _contested(self.index), _fully_labelled(self.index)
        )
        outcome = Outcome.of_all(runner.map("Writing sidecars", write_share, upserts))
        if outcome.skipped and len(outcome.skipped) == outcome.counts["upserts"]:
            image, reason = next(iter(outcome.skipped.items()))
            raise InputError(f"No sidecar could be written. The first, for {image}: {reason}")
        return outcome

    def _write_share(self, contested: set[str], complete: set[str], share: Upserts) -> Outcome:
        outcome = Outcome()
        swept = set()
        selection = share.selection
        for images in share.batches(outcome):
            for image in images:
                if (folder := posixpath.dirname(image.image)) not in swept:
                    swept.add(folder)
                    self.root.remove_abandoned(folder)  # What a killed export left.
                tags = self._tags(image, image.image in complete and not selection.is_partial)
                try:
                    owns_stem = image.image not in contested
                    outcome.counts["sidecars"] += self._write_image(
                        image.image, tags, owns_stem, selection.left_out
                    )
                except Skipped as reason:
                    outcome.skipped[image.image] = str(reason)
        return outcome

    def _tags(self, image: IndexedImage, is_complete: bool) -> Tags:
        predicted, thesaurus = [tag.word for tag in image.predicted], self.index.thesaurus
        # A person's broad word keeps a path of its own, which outlasts a prediction below it.
        ends = [*thesaurus.narrowest(image.tags), *thesaurus.narrowest([*image.tags, *predicted])]
        paths = [path for word in dict.fromkeys(ends) for path in thesaurus.paths(word)]
        uris = {word: uri for word in (*image.tags, *predicted) if (uri := thesaurus.uri(word))}
        filed = paths if thesaurus.file else ()
        return Tags(image.tags, is_complete, predicted, filed, uris, training_of(self.index))

    def _write_image(self, image: str, tags: Tags, owns_stem: bool, left_out: LeftOut) -> int:
        """Returns how many sidecars changed."""
        collection = self.index.collection
        if not _exists(collection, image):
            raise Skipped("The image has gone: run 'cmlmi reindex'.")
        sidecars, found = self._sidecars(image, owns_stem), find_keywords(collection, image)
        if not found.is_legible:  # A sidecar's list would hide them from photo tools.
            raise Skipped(ILLEGIBLE)
        ours = models_words([sidecar.xmp for sidecar in sidecars.values()])
        unmarked = [word for sidecar in sidecars.values() for word in sidecar.unmarked]
        known, n_changed = Known(found.people, ours, found.in_image, unmarked), 0
        for name, sidecar in sidecars.items():
            with _blaming(name):
                held = sidecar.keywords if left_out and _exists(self.root, name) else []
                if sidecar.update(tags, known):
                    # Photo tools would take a sidecar without it for the keyword's removal.
                    for word in without(sidecar.keywords, held) if left_out else ():
                        if word in left_out:
                            raise Skipped(f"Its sidecar would repeat its own keyword {word!r}.")
                    _replace(self.root, name, sidecar.to_bytes())
                    n_changed += 1
        return n_changed

    def _sidecars(self, image: str, owns_stem: bool) -> dict[str, Sidecar]:
        """All that the image has, or else a new one."""
        names = [it for it in sidecar_names(image) if owns_stem or it[:-4] == image]
        found = {}
        for name in names:
            # In another folder it starts as a copy, so that moving it to the image loses nothing.
            for folder in dict.fromkeys([self.root, self.index.collection]):
                with _blaming(name):
                    if (data := _read_if_present(folder, name)) is not None:
                        found[name] = Sidecar(data)
                        break
        for name, sidecar in list(found.items()):
            if is_anothers_sidecar(self.index.collection, image, name, sidecar.xmp):
                del found[name]
                owns_stem = False
        stem = posixpath.splitext(image)[0] if self.short_names and owns_stem else image
        return found or {f"{stem}.xmp": Sidecar(b"")}


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """A fault of this one file skips its image. A failure of the storage ends the export."""
    try:
        yield
    except ValueError as error:
        raise Skipped(f"{name} is left as it is ({error}): mend or remove it.") from error
    except InputError as error:
        raise Skipped(str(error)) from error
    except OSError as error:
        if error.errno not in FAULTS:
            raise
        raise Skipped(
            f"{name} is left as it is ({error.strerror}): check its permissions and its name."
        ) from error


def _fully_labelled(index: Index) -> set[str]:
    """The images with a label row that counts against the words which it leaves out."""
    verdicts, files = Verdicts.of(index.workspace, index.version), index.files(["image", "content"])
    rows = verdicts.rows()
    complete = rows["photograph"].filter(rows["complete"])
    return set(
        files["image"].filter(pc.is_in(verdicts.photographs.of(files), complete)).to_pylist()
    )


def _contested(index: Index) -> set[str]:
    """Such as a.jpg and a.png, whose tags would overwrite each other in a.xmp.

    A camera-raw file keeps that name beside its JPEG, since Adobe's tools read no other.
    """
    names = index.files(["image"])["image"].to_pylist()
    stems = Counter(map(_stem, names))
    # The short sidecar of a.jpg.png would be the long one of a.jpg.
    stems.update(name for name in map(str.casefold, names) if name in stems)
    raw = Counter(_stem(name) for name in names if is_camera_raw(name))
    return {name for name in names if (raw if is_camera_raw(name) else stems)[_stem(name)] > 1}


def _stem(image: str) -> str:
    return posixpath.splitext(image)[0].casefold()


def _exists(root: Folder, name: str) -> bool:
    return os.path.exists(local_path(root, name)) if root.is_local else root.exists(name)


def _read_if_present(root: Folder, name: str) -> bytes | None:
    try:
        return read_file(root, name)
    except FileNotFoundError:
        return None


def _replace(root: Folder, name: str, data: bytes) -> None:
    """Whole or not at all. A link stays a link, and a file keeps its owner and permissions."""
    if not root.is_local:
        with root.writing(name) as file:
            file.write(data)
        return
    path = Path(os.fsdecode(os.path.realpath(local_path(root, name))))
    before = path.stat() if path.exists() else None
    # Renaming over a file needs no permission on it, but photo tools lock files this way.
    if before and not (before.st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is read-only")
    with local.writing(path) as file:
        file.write(data)
        if before:
            with suppress(OSError):  # Some drives have no permissions, and only root gives away.
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
                os.fchown(file.fileno(), -1, before.st_gid)
                os.fchown(file.fileno(), before.st_uid, -1)
