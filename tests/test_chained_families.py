"""What every family and term promises, and that a new one needs only its own file and a registration."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from awkward import check_contract, impute
from chains import LEVEL, uniformity, warm_chain
from graph_checks import uncompiled  # noqa: F401
from scipy import stats

import bayesimpute as bi
from bayesimpute.models.chained import families, terms
from bayesimpute.models.chained.families.base import OPEN, Family, fresh_noise
from bayesimpute.models.chained.families.counts import NegativeBinomial
from bayesimpute.models.chained.terms.base import Term

ROWS = 300
COLUMNS = {
    "additive regression": lambda z: np.exp(0.6 * z),
    "hurdle regression": lambda z: np.exp(0.6 * z) * (z > -0.5),
    "cumulative logit regression": lambda z: np.clip(np.rint(z), -3, 3),
    "negative binomial regression": lambda z: np.floor(np.exp(1.5 + 0.6 * z)),
}


def table(column, gaps=100):
    x, noise = np.random.default_rng(0).normal(size=(2, ROWS))
    return pd.DataFrame({"y": np.where(np.arange(ROWS) < gaps, np.nan, column(0.7 * x + noise)), "x": x})


@pytest.mark.parametrize("title", COLUMNS)
@pytest.mark.parametrize("bounded", [False, True])
def test_draws_follow_logpdf_within_each_cells_own_bounds(title, bounded):
    counted = {"analysis": "y ~ x", "family": "poisson"} if "binomial" in title else {}
    chain, rng = warm_chain(table(COLUMNS[title], 8), trees=10, **counted), np.random.default_rng(1)
    own = chain.steps[0].conditionals[0].equation.predict(chain.state, chain.state.gaps[0])
    field = chain.state.table.fields[0]
    assert own.distribution.title == title
    if bounded:
        own = own._replace(
            limits=np.array([np.maximum(own.limits[0], rng.uniform(-1.5, -0.4, 8)), rng.uniform(0.5, 2, 8)])
        )
    drawn = np.array([own.draw(fresh_noise(rng, 8))[0] for _ in range(400)])
    assert ((drawn >= own.limits[0]) & (drawn <= own.limits[1])).all()
    masses = chain.state.setup.spec(0).masses
    grid = (
        (np.arange(-3, 400) - field.center) / field.scale
        if field.whole
        else np.union1d(np.arange(-3, 30, 0.002), masses)
    )
    grid = grid[grid >= field.limits[0]]
    chances = np.exp(own.repeat(len(grid)).logpdf(np.tile(grid, 8))).reshape(8, -1)
    if "logit" in title:
        chances *= np.isin(grid, chain.state.setup.spec(0).support)
    chances *= 1 if field.whole else np.where(np.isin(grid, masses), 1, 0.002)
    assert chances.sum(axis=1) == pytest.approx(1, abs=0.01)
    at = np.arange(8), np.abs(drawn[..., None] - grid).argmin(axis=2)
    assert uniformity(chances.cumsum(axis=1)[at] - rng.random(drawn.shape) * chances[at]) > LEVEL


@pytest.mark.parametrize(
    ("mean", "size", "low"), [(3.0, 1e6, 0), (40.0, 2.0, 0), (2.0, 5.0, 4), (5e4, 3.0, 0)]
)
def test_counts_are_negative_binomial_quantiles(mean, size, low):
    chain = warm_chain(table(COLUMNS["negative binomial regression"]), analysis="y ~ x", family="poisson")
    family, field = chain.steps[0].conditionals[0].equation.family, chain.state.table.fields[0]
    assert isinstance(family, NegativeBinomial)
    family.state()["size"][:], uniform = size, np.linspace(0.01, 0.99, 41)
    limits = (np.array([[low - 0.5], [np.inf]]) - field.center) / field.scale
    drawn, expected = family.draw((np.full(41, np.log(mean)),), np.tile(uniform, (3, 1)), limits)
    exact = stats.nbinom(size, size / (size + mean))
    np.testing.assert_allclose(field.numbers(drawn), exact.isf((1 - uniform) * exact.sf(low - 1)), rtol=2e-3)
    assert low or field.numbers(expected, rounded=False) == pytest.approx(mean, rel=1e-3)


class Wave(Term):
    """b * sin(4 x) of the first predictor, with a standard normal prior on b."""

    name = "wave"

    def __init__(self, outputs):
        self.coefficients = np.zeros(outputs)

    @classmethod
    def of(cls, spec, priors, shares):
        return cls(len(shares))

    def add_to(self, out, design, k):
        out += self.coefficients[k] * np.sin(4 * design.matrix[1, : len(out)])

    def update(self, rng, design, k, predictor):
        x = np.sin(4 * design.matrix[1, : len(design.weights)])
        precision = design.weights @ x**2 + 1
        step = rng.normal(
            (design.weights @ (x * design.residual) - self.coefficients[k]) / precision, precision**-0.5
        )
        self.coefficients[k] += step
        design.residual[:] -= step * x

    def state(self):
        return {"size": self.coefficients}

    def graph(self, scope):
        scope.bind(self.coefficients, size := scope.add(pm.Normal, "wave"))
        return lambda matrix: size * pm.math.sin(4 * matrix[1])


class Laplace(Family):
    """Median regression with a known scale, as a normal whose variance is exponential."""

    title, scale = "median regression", 0.2

    def __init__(self, target):
        self.predictor = terms.Predictor(target.spec, target.priors)

    @classmethod
    def of(cls, target):
        return None if target.field.levelled else cls(target)

    def response(self, design, values):
        return (values,)

    def update(self, rng, design, response):
        errors = response[0] - self.predict(design)[0]
        design.weights[:], design.residual[:] = 0, 0
        design.weights[: design.size] = rng.wald(1 / (self.scale * np.abs(errors) + 1e-9), self.scale**-2)
        design.residual[: design.size] = errors
        self.predictor.update(rng, design)

    def predict(self, design):
        return (self.predictor.evaluate(design.spare, design)[: design.size].astype(float),)

    def draw(self, parameters, noise, limits=OPEN):
        low, high = stats.laplace.cdf(limits, parameters[0], self.scale)
        values = stats.laplace.ppf(low + (high - low) * noise[1], parameters[0], self.scale)
        return values, values

    def logpdf(self, parameters, values, limits=OPEN):
        return stats.laplace.logpdf(values, parameters[0], self.scale)

    def state(self):
        return self.predictor.state()

    def graph(self, scope):
        centre = self.predictor.graph(scope)
        return lambda name, design, response, limits, dims: pm.Laplace(
            name, centre(design.matrix), self.scale, observed=response[0] if response else None, dims=dims
        )


def test_a_new_term_and_a_new_family_work_with_every_feature(monkeypatch, tmp_path):
    monkeypatch.setattr(terms, "TERMS", [*terms.TERMS, Wave])
    monkeypatch.setattr(families, "FAMILIES", [Laplace, *families.FAMILIES])
    rng = np.random.default_rng(0)
    truth = pd.DataFrame({"x": rng.normal(size=ROWS)})
    truth["y"] = np.sin(4 * (truth.x - truth.x.median()) / truth.x.std(ddof=0)) + rng.laplace(0, 0.15, ROWS)
    data = truth.assign(y=truth.y.mask(truth.index < 60), up=truth.y > 0)
    columns = {"up": bi.Column(derive="y > 0"), "y": bi.Column(bounds=(-3, 3))}
    result = impute(data, "linear", columns=columns)
    check_contract(data, result)
    assert "y: drawn by median regression" in result.notes
    assert all((table.up == (table.y > 0)).all() for table in result)
    result.save(tmp_path / "fit.nc")
    new = bi.load(tmp_path / "fit.nc").impute_new(truth[["x"]])
    assert not any(note.code == "refitted" for note in new.notes)
    assert (new.point().y - truth.y).std() < 0.3  # 0.7 without the wave
    assert "wave" in bi.ChainedEquations(trees=0).build(data, columns)["y"].named_vars
    monkeypatch.undo()  # the stored state now has a term too many
    assert any(note.code == "refitted" for note in bi.load(tmp_path / "fit.nc").impute_new(data[:3]).notes)
