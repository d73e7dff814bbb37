import pickle
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from awkward import TABLES, impute
from scipy.signal import lfilter

import bayesimpute as bi
from bayesimpute.models.base import Model
from bayesimpute.sampling import memory
from bayesimpute.sampling.chains import Schedule, run_chains
from bayesimpute.sampling.convergence import r_hat_and_ess


@pytest.fixture(scope="module")
def result():
    return bi.impute(bi.datasets.load("penguins"), seed=1, progress=False)


def test_it_is_a_sequence_of_tables(result):
    assert len(result) == len(list(result)) == 20
    pd.testing.assert_frame_equal(result[-1], result[19])
    assert len(result[2:5]) == 3
    pd.testing.assert_frame_equal(result.long().loc[3], result[2])
    with pytest.raises(IndexError):
        result[20]
    with pytest.raises(TypeError, match="table number"):
        result["sex"]


def test_cells_agree_with_point(result):
    point, cells = result.point(), result.cells()
    assert [
        point.loc[row, column] for row, column in zip(cells.row, cells.column, strict=True)
    ] == pytest.approx(list(cells.estimate), abs=0.5)
    numbers = cells[cells.column != "sex"]
    assert (numbers.lower < numbers.estimate).all() and (numbers.estimate < numbers.upper).all()
    assert cells[cells.column == "sex"].probability.between(0.5, 1).all()


def test_diagnostics_have_a_row_for_each_incomplete_column(result):
    data, diagnostics = bi.datasets.load("penguins"), result.diagnostics()
    assert list(diagnostics.index) == list(data.columns[data.isna().any()])
    assert (diagnostics.r_hat <= 1.1).all() and (diagnostics.ess >= 20).all()


def test_arviz_reads_cells_and_parameters(result):
    import arviz as az

    summary = az.summary(result.to_arviz(), kind="stats")
    assert "cells[sex[3]]" in summary.index
    assert float(summary.loc["coefficient[sex ~ body_mass_g]", "mean"]) > 0


def test_names_stay_text_in_html():
    page = impute(TABLES["plain"]().rename(columns={"x": "<b>x"}))._repr_html_()
    assert "<b>x" not in page and "&lt;b&gt;x" in page


def test_storage_grows_with_the_gaps_not_with_m():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, 10)))
    data.iloc[:50, 0] = np.nan
    assert len(pickle.dumps(impute(data, "linear", m=100))) < 3 * data.memory_usage().sum()


@pytest.mark.parametrize(
    "options", [{"m": 0}, {"m": 1001}, {"m": 2.5}, {"seed": -1}, {"n_jobs": 0}, {"model": "x"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        bi.impute(TABLES["plain"](), **options)


def test_work_that_would_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 1e8)
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(50_000, 4)))
    with pytest.raises(ValueError, match="GB of memory.*Lower m"):
        bi.impute(data.mask(data > 0), m=1000)


def test_ess_matches_an_autoregression():
    noise = np.random.default_rng(0).normal(size=(2, 2000, 200))
    r_hat, ess = r_hat_and_ess(lfilter([1], [1, -0.5], noise, axis=1))
    assert np.mean(4000 / ess) == pytest.approx(3, rel=0.05)  # Geyer's estimate errs a little high
    assert r_hat.max() < 1.02
    assert r_hat_and_ess(noise + np.array([0, 2])[:, None, None])[0].min() > 1.3


class Autoregression:
    def __init__(self, table, rng, persistence, hook):
        self.rng, self.persistence, self.hook = rng, persistence, hook
        self.cells, self.expected = rng.normal(size=table.n_cells), np.zeros(table.n_cells)

    def sweep(self):
        self.hook()
        rho = self.persistence
        self.cells = rho * self.cells + np.sqrt(1 - rho**2) * self.rng.normal(size=len(self.cells))

    def snapshot(self):
        return {}, {}


@dataclass
class Sticky(Model):
    persistence: float
    hook: object = bool
    build = sample_new = None

    def sample(self, table, run):
        schedule = Schedule(warmup=0, sweeps=120, max_sweeps=2000)
        return run_chains(
            lambda rng: Autoregression(table, rng, self.persistence, self.hook), table, run, schedule
        )


def test_chains_run_until_the_tables_are_nearly_independent():
    data = TABLES["one column"]()
    fast, slow = (bi.impute(data, Sticky(rho), seed=0, progress=False) for rho in (0.0, 0.95))
    assert slow.posterior.trace.shape[1] >= 4 * fast.posterior.trace.shape[1]
    assert slow.diagnostics().ess.min() >= 20


def test_the_cap_names_the_columns_that_did_not_settle():
    with pytest.warns(UserWarning, match=r"did not settle for \['x'\]"):
        result = bi.impute(TABLES["one column"](), Sticky(0.9999), seed=0, max_sweeps=120, progress=False)
    assert any(note.startswith("x: did not settle in 120 sweeps") for note in result.notes)


@pytest.fixture
def ctrl_c():
    """A shell's background job starts with SIGINT ignored, and Python then installs no handler."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_does_not_wait_for_the_sweep(ctrl_c):
    release, returned = threading.Event(), []

    def long_sweep():
        signal.raise_signal(signal.SIGINT)
        returned.append(release.wait(30))

    with pytest.raises(KeyboardInterrupt):
        bi.impute(TABLES["one column"](), Sticky(0.0, long_sweep), chains=1, progress=False)
    assert not returned
    release.set()


def test_the_main_job_loads_no_heavy_library():
    code = (
        "import sys, bayesimpute as bi\n"
        "bi.impute(bi.datasets.load('penguins'), m=2).pool('body_mass_g ~ sex').summary()\n"
        "print(sorted({'pymc', 'arviz', 'sklearn', 'statsmodels', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_chains_must_be_a_number():
    with pytest.raises(ValueError, match="chains must be a positive whole number"):
        bi.impute(pd.DataFrame({"x": [1.0, np.nan, 3.0]}), chains=None)


@pytest.mark.filterwarnings("ignore:The chains did not settle")
def test_the_suggested_analysis_keeps_its_family():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.poisson(9, 60), "x": [np.nan, *rng.normal(size=59)]})
    result = bi.impute(data, "linear", m=2, seed=0, analysis="y ~ x", family="poisson", max_sweeps=4)
    assert ".pool('y ~ x', 'poisson')" in repr(result)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (bi.ChainedEquations(trees=0), {("x", "visited"), ("x", "family"), ("full", "normal_scores")}),
        (bi.BIIG(), {("x", "visited"), ("full", "equation")}),
        (bi.NaiveBayes(), {(None, "equation"), ("full", "point_masses")}),
        (bi.Mixture(), {(None, "equation"), ("full", "point_masses")}),
        (bi.Mixture(2, point_masses=False), set()),
        (bi.SequentialRegression(), {("x", "visited"), ("full", "visited")}),
    ],
)
def test_automatic_decisions_are_noted_but_not_printed(model, expected):
    x, full = np.random.default_rng(0).normal(size=(2, 60))
    data = pd.DataFrame({"x": np.r_[np.nan, x[1:]], "full": full.clip(0)})
    result = bi.impute(data, model, m=2, seed=0, progress=False)
    notes = [note for note in result.posterior.notes if note.routine]
    assert {(note.column, note.code) for note in notes} == expected
    assert not any(note.text in repr(result) for note in notes)
