"""The private parts of Numba that the kernels rely on, and a cache that may fail in any way."""

import ast
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from full_disk import room_for

import bayesimpute as bi
from bayesimpute.numerics import compiler

SOURCE = """
import numpy as np
from bayesimpute.numerics.compiler import inner_kernel, kernel

@kernel
def twice(x):
    return 2 * x

@kernel
def draw(rng):
    return rng.random()

@kernel
def counted(n):
    return np.empty(n).size

@inner_kernel
def uncounted(n):
    return np.empty(n).size
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    numba.config.reload_config()
    yield tmp_path / "cache"
    monkeypatch.undo()
    numba.config.reload_config()


@pytest.fixture
def load(tmp_path, cache, monkeypatch):
    """Import a file of kernels afresh, as a new process would."""
    (tmp_path / "sample.py").write_text(SOURCE)

    def load():
        spec = importlib.util.spec_from_file_location("sample", tmp_path / "sample.py")
        monkeypatch.setitem(sys.modules, "sample", importlib.util.module_from_spec(spec))
        spec.loader.exec_module(sys.modules["sample"])
        return sys.modules["sample"]

    return load


def was_cached(function):
    assert function(21) == 42
    return bool(function.stats.cache_hits)


def test_an_inner_kernel_has_no_runtime_to_count_references(load):
    sample = load()
    assert sample.counted(3) == 3
    with pytest.raises(numba.NumbaError):
        sample.uncounted(3)


def test_numba_takes_a_streams_word_for_its_type(load):
    draw, stream, twin = load().draw, compiler.Stream(np.random.PCG64(1)), np.random.default_rng(1)
    assert [draw(stream), stream.random(), draw(stream)] == list(twin.random(3))
    examined, examine = [], draw.typeof_pyval
    draw.typeof_pyval = lambda value: examined.append(value) or examine(value)
    draw(stream), draw(twin)
    assert examined == [twin] and len(draw.signatures) == 1


def test_cache_files_are_named_after_the_hash(load, cache, tmp_path):
    assert [was_cached(load().twice) for _ in range(2)] == [False, True]
    (index,) = cache.rglob("*.nbi")
    assert index.name.startswith(f"sample.twice_{compiler._digest(tmp_path / 'sample.py')}-")
    assert load().twice._cache._cache_file._index_path == str(index)


def test_an_edit_to_an_imported_kernel_file_compiles_anew(load, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_PACKAGE", tmp_path)
    (tmp_path / "numerics").mkdir()
    for source in ("def kernel(): before", "def kernel(): after"):
        (tmp_path / "numerics" / "compiler.py").write_text(source)
        compiler._digest.cache_clear()
        assert not was_cached(load().twice)
    compiler._digest.cache_clear()


def test_kernels_read_nothing_from_a_file_that_the_hash_leaves_out():
    package = Path(bi.__file__).parent
    for path in filter(compiler._has_kernels, package.rglob("*.py")):
        body = ast.parse(path.read_text(encoding="utf-8")).body
        unwatched = {
            alias.asname or alias.name
            for node in body
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bayesimpute")
            if not compiler._has_kernels(package.parent / f"{node.module.replace('.', '/')}.py")
            for alias in node.names
        }
        for node in body:
            if isinstance(node, ast.FunctionDef) and "kernel" in "".join(
                map(ast.unparse, node.decorator_list)
            ):
                read = {n.id for line in node.body for n in ast.walk(line) if isinstance(n, ast.Name)}
                assert not read & unwatched, (path, node.name)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_file_cut_short_is_replaced(load, cache, pattern, share):
    was_cached(load().twice)
    (file,) = cache.rglob(pattern)
    os.truncate(file, int(share * file.stat().st_size))
    assert [was_cached(load().twice) for _ in range(2)] == [False, True]


def test_a_cache_folder_that_is_lost_after_import(load, cache):
    twice = load().twice
    shutil.rmtree(cache)
    cache.touch()
    assert not was_cached(twice)


@pytest.mark.parametrize("room", [0, 2000], ids=["for nothing", "for the index alone"])
def test_a_full_disk_never_revives_older_code(load, cache, room):
    assert load().twice(0.25) == 0.5
    next(cache.rglob("*.nbi")).unlink()  # the code for floats stays, as it does after an upgrade of Numba
    twice = load().twice
    with room_for(room):
        assert not was_cached(twice)
    twice = load().twice
    assert not was_cached(twice) and isinstance(twice(21), int)


def test_impute_gives_the_same_tables_with_no_folder_for_a_cache(tmp_path):
    package, blocked = tmp_path / "bayesimpute", tmp_path / "blocked"
    shutil.copytree(Path(bi.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Root may write anywhere, but nobody can make a folder where a file is.
    blocked.touch()
    for folder in package.rglob("__init__.py"):
        folder.with_name("__pycache__").touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    call = "bi.impute(bi.datasets.load('penguins').iloc[:, 2:4], 'linear', m=2, seed=1, progress=False)"
    done = subprocess.run(
        [sys.executable, "-B", "-c", f"import bayesimpute as bi; print({call}.long().to_json())"],
        cwd=tmp_path,
        env=os.environ | places,
        capture_output=True,
        text=True,
    )
    assert (done.stderr, done.stdout.strip()) == ("", eval(call).long().to_json())
    assert not list(tmp_path.rglob("*.nbc"))
