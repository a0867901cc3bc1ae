"""A folder of NumPy files, which every process on a machine maps into the same memory."""

import shutil
from collections.abc import Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from cmlmi_spark.storage import Folder

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

SPARSE_PARTS = "values", "columns", "starts", "shape"


class Arrays:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._mapped: dict[str, np.ndarray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Arrays, (self.folder,)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._mapped:
            with self.folder.parsing(f"{name}.npy"):
                path = self.folder.local_path(f"{name}.npy")
                self._mapped[name] = np.asarray(np.load(path, mmap_mode="r"))
        return self._mapped[name]

    def __setitem__(self, name: str, array: np.ndarray) -> None:
        with self.folder.writing(f"{name}.npy") as file:
            np.save(file, np.ascontiguousarray(array), allow_pickle=False)

    def __contains__(self, name: str) -> bool:
        return name in self._mapped or self.folder.exists(f"{name}.npy")

    def update(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, array in arrays.items():
            self[name] = array

    def sparse(self, name: str) -> "csr_array":
        if name not in self._mapped:
            from scipy.sparse import csr_array

            *parts, shape = (self[f"{name}.{part}"] for part in SPARSE_PARTS)
            self._mapped[name] = csr_array(tuple(parts), shape=tuple(shape))
        return self._mapped[name]

    def set_sparse(self, name: str, matrix: "sparray") -> None:
        rows = matrix.tocsr()
        parts = rows.data, rows.indices.astype("i4"), rows.indptr.astype("i4"), np.array(rows.shape)
        self.update({f"{name}.{part}": it for part, it in zip(SPARSE_PARTS, parts, strict=True)})

    def copy_to(self, target: Folder) -> None:
        for entry in self.folder.entries():
            if entry.extension == "npy":
                name = entry.base_name
                self[name.removesuffix(".npy")]  # A damaged array must not enter a model.
                with self.folder.open(name) as source, target.writing(name) as copy:
                    shutil.copyfileobj(source, copy, 2**24)


class ArraysInMemory(Arrays):
    """Nothing is written. What it lacks is read from `behind`."""

    def __init__(self, arrays: Mapping[str, np.ndarray], behind: Arrays | None = None) -> None:
        self._mapped, self._behind = dict(arrays), behind

    def __getitem__(self, name: str) -> np.ndarray:
        return self._mapped[name] if name in self or not self._behind else self._behind[name]

    def __setitem__(self, name: str, array: np.ndarray) -> None:
        self._mapped[name] = array

    def __contains__(self, name: str) -> bool:
        return name in self._mapped


def write_bundle(folder: Folder, name: str, arrays: Mapping[str, Any]) -> None:
    """Several arrays that appear together or not at all."""
    with folder.writing(name) as file:
        # With no `seek`, a zip is written straight through, as Databricks's volumes require.
        onwards: Any = SimpleNamespace(read=None, write=file.write, flush=file.flush)
        np.savez(onwards, **arrays)


def read_bundle(folder: Folder, name: str, prefix: str = "") -> dict[str, np.ndarray]:
    """The arrays whose names start with `prefix`, without it."""
    with folder.parsing(name), folder.open(name) as file, np.load(file) as bundle:
        return {key.removeprefix(prefix): bundle[key] for key in bundle if key.startswith(prefix)}
