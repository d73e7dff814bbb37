"""The netCDF-4 file: checksummed variables, and pools for the arrays that only `load` reads.

It is written with h5py, since h5netcdf takes milliseconds for each variable and a table may have thousands.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bayesimpute.files.atomic import replacing
from bayesimpute.storage.shield import Shield, shielded
from bayesimpute.version import __version__

FORMAT_VERSION = 2
# What h5py raises for a broken file, and the decoders for broken contents.
DAMAGE = (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError)
_CHUNK = 1 << 17
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


class Group:
    """A netCDF group that is being written."""

    def __init__(self, file: h5py.File, shield: Shield, numbers: Iterator[int], name: str) -> None:
        self._group, self._shield = file.create_group(name, track_order=True), shield
        self._numbers = numbers  # of dimensions, through the whole file
        self._scales: dict[str, h5py.Dataset] = {}

    def add(self, name: str, dims: Sequence[str], values: np.ndarray, **attrs: Any) -> str:
        """Write a variable, and return its path. One that is named after its dimension labels it."""
        labels = [name] == list(dims)
        if values.dtype.kind == "S":
            dims, attrs = [*dims, f"characters_{values.itemsize}"], attrs | {"_Encoding": "utf-8"}
            values = values[..., None].view("S1")
        variable = self.create(name, dims, values.shape, values.dtype, labels and name not in self._scales)
        variable.attrs.update(attrs)
        self.put(variable, 0, values)
        return variable.name

    def create(self, name: str, dims: Sequence[str], shape: Any, dtype: Any, labels: bool = False) -> Any:
        """An empty variable, for `put`."""
        scales = [self._scale(*pair) for pair in list(zip(dims, shape, strict=True))[labels:]]
        size, kind = prod(shape), np.dtype(dtype).kind
        chunks = tuple(max(1, min(n, _CHUNK // (prod(shape[k:]) or 1))) for k, n in enumerate(shape, 1))
        packing: dict[str, Any] = {"chunks": chunks, "fletcher32": True} if size else {}
        # Data and draws compress slowly and hardly at all. A small pool is mostly trees, which do.
        if size > 256 and (kind != "f" or (name.endswith("_values") and size <= 4 * _CHUNK)):
            packing |= {"compression": "gzip", "compression_opts": 1, "shuffle": kind in "iu"}
        variable = self._group.create_dataset(self._free(name), shape, dtype, **packing)
        if labels:  # a dimension can have no others attached, so netCDF lists them by number
            numbers = [scale.attrs["_Netcdf4Dimid"] for scale in (self._scale(name, 0, variable), *scales)]
            variable.attrs["_Netcdf4Coordinates"] = numbers
        for axis, scale in enumerate([] if labels else scales):
            h5py.h5ds.attach_scale(variable.id, scale.id, axis)
        return variable

    def put(self, variable: h5py.Dataset, start: int, values: np.ndarray) -> None:
        """Write from row `start` on, in pieces, since what follows a fault of the disk stays in memory."""
        step = variable.chunks[0] if variable.chunks else 1
        for k in range(0, len(values) if values.size else 0, step):
            self._shield.check()
            variable[start + k : start + min(k + step, len(values))] = values[k : k + step]

    def pool(self, contents: Any, arrays: list[np.ndarray]) -> None:
        """Write JSON-ready `contents`, and flat `arrays` end to end in one variable for each dtype."""
        sizes: Counter[str] = Counter()
        places = []
        for array in arrays:
            places.append((array.dtype.name, sizes[array.dtype.name], array.size))
            sizes[array.dtype.name] += array.size
        manifest = json.dumps({"arrays": places, "contents": contents}).encode()
        self.add("manifest", ["manifest_position"], np.frombuffer(manifest, np.uint8))
        for name, size in (+sizes).items():
            variable = self.create(f"{name}_values", [f"{name}_position"], (size,), name)
            for k, chunk in enumerate(_chunks(array for array in arrays if array.dtype.name == name)):
                self.put(variable, k * _CHUNK, chunk)

    def _scale(self, name: str, size: int, labels: Any = None) -> h5py.Dataset:
        """A dimension, as HDF5 holds it."""
        if name not in self._scales:
            scale = self._scales[name] = labels or self._group.create_dataset(self._free(name), (size,), "f4")
            scale.make_scale(scale.name.rpartition("/")[2] if labels else f"{_BARE_DIMENSION}{size:10}")
            scale.attrs["_Netcdf4Dimid"] = np.int32(next(self._numbers))
        return self._scales[name]

    def _free(self, name: str) -> str:
        """The nearest name that netCDF allows and the group does not have."""
        name = re.sub(r"^\W|[/\x00-\x1f\x7f\ud800-\udfff]|\s$|^$", "_", name[:60])
        return next(free for k in count(1) if (free := f"{name}_{k}" if k > 1 else name) not in self._group)


def _chunks(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The arrays end to end, a chunk at a time, since every write compresses its chunk anew."""
    parts, room = [], _CHUNK
    for rest in arrays:
        while rest.size:
            parts.append(rest[:room])
            rest, room = rest[room:], room - parts[-1].size
            if not room:
                yield np.concatenate(parts)
                parts, room = [], _CHUNK
    if parts:
        yield np.concatenate(parts)


@contextmanager
def writing(path: str | os.PathLike[str], **texts: str) -> Iterator[Callable[[str], Group]]:
    """Give a maker of groups, and replace `path` only once the new file is whole. `texts` are ASCII."""
    # HDF5 1.10's layout is the first with checksums on all that locates the data.
    options = {"libver": ("v110", "v110"), "track_order": True, "rdcc_nbytes": 0}
    with replacing(path) as draft, shielded(draft) as shield, h5py.File(shield, "w", **options) as file:
        texts = {"title": "bayesimpute", "written_by": __version__} | texts
        file.attrs.update({key: np.bytes_(text) for key, text in texts.items()})
        file.attrs["format_version"] = np.int32(FORMAT_VERSION)
        yield partial(Group, file, shield, count())


@contextmanager
def reading(path: Path) -> Iterator[tuple[h5py.File, int]]:
    """Give the file and its format. Whatever then fails to be read is reported as damage."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    with path.open("rb") as stream:
        if stream.read(4) != b"\x89HDF":
            raise ValueError(f"{path.name} is not a saved result. To read a table of data, use bi.read.")
    try:
        with h5py.File(path, "r") as file:
            ours = np.asarray(file.attrs.get("title"), "U").tolist() == "bayesimpute"
            if ours and (version := np.asarray(file.attrs["format_version"]).item()) <= FORMAT_VERSION:
                yield file, version
                return
    except DAMAGE as error:
        raise ValueError(
            f"{path.name} is cut short or damaged. Copy it again, or impute and save anew."
        ) from error
    if not ours:
        raise ValueError(f"{path.name} is a netCDF or HDF5 file, but not one that result.save wrote.")
    raise ValueError(
        f"{path.name} is in format {version}, and bayesimpute {__version__} reads formats up to "
        f"{FORMAT_VERSION}. Upgrade bayesimpute."
    )


def read_pool(group: h5py.Group) -> tuple[Any, list[np.ndarray]]:
    """Return what `Group.pool` was given."""
    manifest = json.loads(group["manifest"][:].tobytes())
    pools = {name: group[f"{name}_values"][:] for name in {name for name, _, n in manifest["arrays"] if n}}
    arrays = [pools[name][at : at + n] if n else np.empty(0, name) for name, at, n in manifest["arrays"]]
    return manifest["contents"], arrays
