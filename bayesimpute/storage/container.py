"""The netCDF file: a JSON manifest, and one checksummed variable for all the arrays of each dtype."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np

from bayesimpute.files.atomic import replacing
from bayesimpute.storage.shield import shielded
from bayesimpute.version import __version__

FORMAT_VERSION = 1
_CHUNK = 1 << 17


def write(path: str | os.PathLike[str], contents: Any, arrays: list[np.ndarray]) -> None:
    """Write JSON-ready `contents` and flat `arrays`, replacing `path` only once the new file is whole."""
    sizes: Counter[str] = Counter()
    places = []
    for array in arrays:
        places.append((array.dtype.name, sizes[array.dtype.name], array.size))
        sizes[array.dtype.name] += array.size
    manifest = np.frombuffer(json.dumps({"arrays": places, "contents": contents}).encode(), np.uint8)
    with replacing(path) as draft, shielded(draft) as stream, h5netcdf.File(stream, "w") as file:
        file.attrs.update(title="bayesimpute", format_version=FORMAT_VERSION, written_by=__version__)
        _variable(file, "manifest", "uint8", manifest.size)[:] = manifest
        for name, size in (+sizes).items():
            variable = _variable(file, f"{name}_values", name, size)
            for k, chunk in enumerate(_chunks(array for array in arrays if array.dtype.name == name)):
                stream.check()
                variable[k * _CHUNK : k * _CHUNK + chunk.size] = chunk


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


def _variable(file: h5netcdf.File, name: str, dtype: str, size: int) -> Any:
    file.dimensions[f"{name}_position"] = size
    # A large pool of floats is mostly data and draws, which compress slowly and hardly at all.
    packing = {} if "float" in dtype and size > 4 * _CHUNK else {"compression": "gzip", "compression_opts": 1}
    return file.create_variable(
        name, (f"{name}_position",), dtype, chunks=(min(size, _CHUNK),), fletcher32=True, **packing
    )


def read(path: Path) -> tuple[Any, list[np.ndarray]]:
    """Return what `write` was given."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    with path.open("rb") as stream:
        if stream.read(4) != b"\x89HDF":
            raise ValueError(f"{path.name} is not a saved result. To read a table of data, use bi.read.")
    try:
        with h5netcdf.File(path, "r") as file:
            title, version = file.attrs.get("title"), file.attrs.get("format_version")
            if str(title) == "bayesimpute" and version == FORMAT_VERSION:
                manifest = json.loads(file["manifest"][:].tobytes())
                names = {name for name, _, size in manifest["arrays"] if size}
                pools = {name: file[f"{name}_values"][:] for name in names}
                return manifest["contents"], [
                    pools[name][start : start + size] if size else np.empty(0, name)
                    for name, start, size in manifest["arrays"]
                ]
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise damaged(path) from error
    if str(title) != "bayesimpute":
        raise ValueError(f"{path.name} is a netCDF or HDF5 file, but not one that result.save wrote.")
    raise ValueError(
        f"{path.name} is in format {version}, and bayesimpute {__version__} reads format {FORMAT_VERSION}. "
        "Upgrade bayesimpute."
    )


def damaged(path: Path) -> ValueError:
    """The error for a saved result that cannot be made whole."""
    return ValueError(f"{path.name} is cut short or damaged. Copy it again, or impute and save anew.")
