"""A write that fails is loud, and costs neither the session nor an earlier file."""

import errno
import gc
import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from full_disk import room_for

import bayesimpute as bi
from bayesimpute.storage import container
from bayesimpute.storage.shield import Shield

EARLIER = b"an earlier file"


def assert_untouched(path):
    gc.collect(1)  # where HDF5 would close what a failed write left open
    assert path.read_bytes() == EARLIER
    assert list(path.parent.iterdir()) == [path]


def assert_refused(write, path, size):
    path.write_bytes(EARLIER)
    with pytest.raises(OSError, match=f"Cannot write .*{path.name}: .*unchanged") as caught, room_for(size):
        write(path)
    assert caught.value.errno == errno.EFBIG
    assert_untouched(path)


def penguins():
    data = bi.datasets.load("penguins")[["flipper_length_mm", "body_mass_g"]].head(100)
    return bi.impute(data, "linear", m=2, seed=1, progress=False)


@pytest.fixture(scope="module")
def result():
    return penguins()


def arrays(size):
    """Pools that are compressed and one that is not, whose arrays end anywhere in a chunk."""
    rng = np.random.default_rng(0)
    return [
        rng.random(size - 5),
        np.arange(size // 4),
        np.empty(0),
        *rng.random((9, 7)),
        np.ones(3, "float32"),
    ]


def write_pools(path, pools):
    with container.writing(path) as group:
        group("pools").pool(None, pools)


def saves_fail_at_any_byte(path):
    result = penguins()
    pools = arrays(600_000)
    for write, steps in ((result.save, 60), (lambda path: write_pools(path, pools), 12)):
        write(path)
        whole = path.stat().st_size
        for size in (*range(0, whole, whole // steps), 1, 100, whole - 1):
            assert_refused(write, path, size)
    result.save(path)
    pd.testing.assert_frame_equal(bi.load(path)[1], result[1])


def saves_are_interrupted_at_any_write(path):
    pools, write, calls = arrays(2000), Shield.write, []

    def interrupted(self, data):
        calls.append(None)
        if len(calls) == at:
            signal.raise_signal(number)
        return write(self, data)

    Shield.write, at = interrupted, 0
    write_pools(path, pools)
    path.write_bytes(EARLIER)
    total = len(calls)
    for number, handler, error in [
        (signal.SIGINT, signal.default_int_handler, KeyboardInterrupt),
        (signal.SIGTERM, lambda *_: sys.exit(1), SystemExit),
    ]:
        signal.signal(number, handler)
        for at in range(1, total + 1):  # noqa: B007
            calls.clear()
            with pytest.raises(error):
                write_pools(path, pools)
            assert_untouched(path)
            assert signal.getsignal(number) is handler


@pytest.mark.parametrize("trial", [saves_fail_at_any_byte, saves_are_interrupted_at_any_write])
def test_python_survives_and_exits_cleanly(trial, tmp_path):
    pytest.importorskip("resource")
    command = [sys.executable, __file__, trial.__name__, tmp_path / "fit.nc"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_hdf5_reads_back_what_the_disk_refused(tmp_path):
    with (tmp_path / "a").open("wb+", buffering=0) as file, room_for(6):
        shield = Shield(file)
        for at, data in [(0, b"abcd"), (4, b"efgh"), (2, b"XYZ"), (10, b"!")]:
            shield.seek(at)
            shield.write(data)
        shield.seek(1)
        found = shield.read(10)
    assert found == b"bXYZfgh\0\0!" and shield.seek(0, os.SEEK_END) == 11
    with pytest.raises(OSError, match="too large"):
        shield.check()


def test_a_save_holds_no_second_copy_even_when_it_fails(tmp_path):
    pools = [*np.zeros((40, 100_000)), np.zeros(4_000_000)]
    tracemalloc.start()
    try:
        write_pools(tmp_path / "fit.nc", pools)
        assert_refused(lambda path: write_pools(path, pools), tmp_path / "fit.nc", 2_000_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < sum(pool.nbytes for pool in pools) / 3


def test_arrays_across_chunks_come_back_when_saved_from_a_thread(tmp_path):
    pools = arrays(1 << 20)
    with ThreadPoolExecutor(1) as executor:
        executor.submit(write_pools, tmp_path / "fit.nc", pools).result()
    with container.reading(tmp_path / "fit.nc") as (file, _):
        found = container.read_pool(file["pools"])[1]
    for back, array in zip(found, pools, strict=True):
        np.testing.assert_array_equal(back, array, strict=True)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx", ".dta", ".sav"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # XlsxWriter's open zip file
def test_no_table_is_left_short(result, suffix, tmp_path):
    pytest.importorskip("pyreadstat")
    pytest.importorskip("xlsxwriter")
    path = tmp_path / f"tables{suffix}"
    result.write(path)
    whole = path.stat().st_size
    for size in (0, 100, whole // 2, whole - 50, *([] if suffix == ".xlsx" else [whole - 1])):
        assert_refused(result.write, path, size)
    gc.collect()


def test_no_report_is_left_short(result, tmp_path):
    path = tmp_path / "page.html"
    result.report(path, calibration=False)
    assert_refused(lambda path: result.report(path, calibration=False), path, path.stat().st_size - 100)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
