"""The graphs of naive Bayes and the mixture, and the two tests that tie the kernels to them.

A: moving one block changes the kernel's conditional log-density as it changes the graph's.
B: sweeps from a draw of the graph's prior leave the distribution where it was.
"""

import copy
from functools import cache, partial

import numpy as np
import pymc as pm
import pytest
from awkward import TABLES, check_contract, impute
from class_tables import BOUNDS, MASSES, coded_table, warm_chain
from graph_checks import assert_finite_density, uncompiled  # noqa: F401
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import bayesimpute as bi
from bayesimpute.models.latent_class import parameters as shared
from bayesimpute.models.latent_class.rows import GAP, SEEN
from bayesimpute.models.mixture import covariances, density
from bayesimpute.models.mixture import parameters as mixture
from bayesimpute.models.mixture.graph import bartlett_point
from bayesimpute.models.naive_bayes import parameters as naive
from bayesimpute.models.naive_bayes import rows as naive_bayes_rows

MODELS = {
    "target": bi.NaiveBayes("c3", mean_scale=0.7),
    "latent": bi.NaiveBayes(classes=2, concentration=3, mean_scale=0.7),
    "mixture": bi.Mixture(2, concentration=3, mean_scale=0.7, effect_scale=0.5, pooling=3),
}


def gamma(values, conditional):
    """`conditional` gives each value's shape and rate, from its index."""
    shapes, rates = np.transpose([conditional(*index) for index in np.ndindex(values.shape)])
    return stats.gamma.logpdf(values.ravel(), shapes, scale=1 / rates).sum()


def variances(values, normals, scale):
    used = np.ones(len(normals), np.intp)
    inverse = gamma(1 / values, lambda a: shared.variance_conditional(normals, a, used, scale))
    return inverse - 2 * np.log(values).sum()


def sizes(chain):
    return shared.count_rows(chain.rows, chain.priors.components, True)[0]


def weight(chain):
    return stats.dirichlet.logpdf(chain.state.weight, chain.priors.weight + sizes(chain))


def level_probability(chain):
    """Naive Bayes integrates out the unknown levels, so their density is added."""
    rows, logs, with_gaps = chain.rows, np.log(chain.state.level_probability), "effect" in chain.state._fields
    counts = shared.count_rows(rows, chain.priors.components, with_gaps)[1]
    unknown = 0 if with_gaps else logs[rows.labels[:, None], rows.levels][rows.unknown].sum()
    return ((chain.state.level_weight + counts - 1) * logs).sum() + unknown


def mean_variance(chain):
    return variances(chain.state.mean_variance, chain.state.mean, chain.priors.mean_scale)


def unlimited_gaps(chain):
    """The density of the numbers that naive Bayes' parameter updates integrate out."""
    rows, state = chain.rows, chain.state
    terms = stats.norm.logpdf(rows.numbers, state.mean[rows.labels], state.precision[rows.labels] ** -0.5)
    return terms[(rows.status != SEEN) & ~((rows.status == GAP) & np.isfinite(rows.low))].sum()


def class_mean(chain):
    state, moments = chain.state, naive.class_moments(chain.rows, chain.priors.components)
    mean, precision = np.transpose(
        [naive.mean_conditional(state, moments, *at) for at in np.ndindex(state.mean.shape)]
    )
    return stats.norm.logpdf(state.mean.ravel(), mean, precision**-0.5).sum() + unlimited_gaps(chain)


def class_precision(chain):
    moments = naive.class_moments(chain.rows, chain.priors.components)
    conditional = partial(naive.precision_conditional, chain.state, moments, chain.priors)
    return gamma(chain.state.precision, conditional) + unlimited_gaps(chain)


def class_shared_variance(chain):
    conditional = partial(naive.shared_conditional, chain.state, sizes(chain) + 1, chain.priors)
    return gamma(chain.priors.floors + chain.state.shared_variance, conditional)


def class_rows(chain):
    rows, classes = chain.rows, naive_bayes_rows.classes_of(chain.state, chain.rows)
    weights = np.empty((len(rows.labels), chain.priors.components))
    for i in range(len(weights)):
        naive_bayes_rows.weigh(rows, i, classes, True, weights[i])
    mean, root, mass = (x.T[rows.labels] for x in (classes.mean, classes.root_precision, classes.log_mass))
    numbers = stats.norm.logpdf(rows.numbers, mean, 1 / root) - mass * (rows.status == GAP)
    levels = classes.log_probability[rows.levels, rows.labels[:, None]]
    labels = np.log(weights[np.arange(len(weights)), rows.labels])
    return labels.sum() + numbers[rows.status != SEEN].sum() + levels[rows.unknown].sum()


def residuals(chain):
    return mixture.row_residuals(chain.rows, chain.state)


def offsets(chain, groups, values, variances):
    precision, shift = mixture.offset_conditional(
        residuals(chain), chain.rows.labels, mixture.Offsets(groups, values, variances), chain.state.precision
    )
    return (values * shift).sum() - np.einsum("ga,gab,gb", values, precision, values) / 2


def component_mean(chain):
    return offsets(chain, chain.rows.labels, chain.state.mean, chain.state.mean_variance)


def first_effect(chain):
    own = chain.state.effect[: chain.rows.edges[1]]
    return offsets(chain, chain.rows.levels[:, 0].copy(), own, chain.state.effect_variance[0])


def effect_variance(chain):
    effects = np.split(chain.state.effect, chain.rows.edges[1:-1])
    pairs = zip(chain.state.effect_variance, effects, strict=True)
    return sum(variances(*pair, chain.priors.effect_scale) for pair in pairs)


def loading_variance(chain):
    return variances(
        chain.state.loading_variance[None], chain.state.loading[:, None], covariances.LOADING_SCALE
    )


def wishart_factors(chain):
    scatter = covariances.scatters(residuals(chain), chain.rows.labels, chain.priors.components)
    factor = covariances.shared_factor(chain.state, chain.priors)
    return np.tril(covariances.precision_conditional(factor, float(chain.state.pooling), scatter))


def component_precision(chain):
    factors = wishart_factors(chain)
    degrees = covariances.degrees(float(chain.state.pooling), factors.shape[1]) + sizes(chain)
    terms = zip(chain.state.precision, degrees, np.linalg.inv(factors @ factors.mT), strict=True)
    return sum(stats.wishart.logpdf(*term) for term in terms)


def shared_factor(chain):
    factor = covariances.shared_factor(chain.state, chain.priors)
    shape, rates, upper = covariances.shared_conditional(chain.state, sizes(chain) + 1)
    return (
        gamma(factor.diagonal() ** 2, lambda a: (shape, rates[a]))
        - (np.tril(upper.T @ factor, -1) ** 2).sum() / 2
    )


def pooling(chain):
    value, factor = float(chain.state.pooling), covariances.shared_factor(chain.state, chain.priors)
    collapsed = covariances.pooling_log_density(
        value, factor, sizes(chain), wishart_factors(chain), chain.priors
    )
    return collapsed - np.log(value) + component_precision(chain)


def component_rows(chain):
    rows, components = chain.rows, density.components_of(chain.state, chain.rows.edges)
    work, total = density.work_for(components), 0.0
    for i, k in enumerate(rows.labels):
        _, gaps, _ = row = density.prepare(rows, i, components, work)
        total += density.weigh(rows, row, components, work, False) + np.log(work.weight[k])
        factor = work.factor[:gaps, :gaps, k]
        lower = np.tril(factor, -1) + np.diag(1 / factor.diagonal())
        white = lower.T @ residuals(chain)[i, work.order[:gaps]] + work.residual[:gaps, k]
        total += stats.norm.logpdf(white).sum() + np.log(lower.diagonal()).sum()
    return total


def bartlett_jacobian(chain):
    """log |d(precisions) / d(Bartlett variables)|: the graph is written in the latter."""
    factor, d = covariances.shared_factor(chain.state, chain.priors), len(chain.priors.floors)
    scale = np.log(np.sqrt(covariances.degrees(float(chain.state.pooling), d)) * factor.diagonal()).sum()
    squares = bartlett_point(chain.state, chain.priors)["bartlett_square"]
    return (np.arange(d) / 2 * np.log(squares)).sum() - len(squares) * (d + 1) * scale


COMMON = {"weight": weight, "level_probability": level_probability, "mean_variance": mean_variance}
NAIVE = {"mean": class_mean, "precision": class_precision, "shared_variance": class_shared_variance}
BLOCKS = {
    "target": COMMON | NAIVE | {"rows": class_rows},
    "latent": COMMON | NAIVE | {"rows": class_rows},
    "mixture": COMMON
    | {
        "mean": component_mean,
        "effect": first_effect,
        "effect_variance": effect_variance,
        "precision": component_precision,
        "shared_variance": shared_factor,
        "loading": shared_factor,
        "loading_variance": loading_variance,
        "pooling": pooling,
        "rows": component_rows,
    },
}


@cache
def graph_density(name):
    model = MODELS[name]
    graph = remove_value_transforms(model.graph(model.coding(coded_table(), MASSES)))
    logp = graph.compile_logp()

    def evaluate(chain):
        point = model.graph_point(chain)
        value = logp({variable.name: point[variable.name] for variable in graph.free_RVs})
        return value - (bartlett_jacobian(chain) if name == "mixture" else 0)

    return evaluate


def block_changes(name, block, planted=False):
    """The change in the kernel's log-density, and in the graph's, when a block takes another value."""
    coding = MODELS[name].coding(coded_table(), MASSES)
    before, other = (warm_chain(MODELS[name], coding, seed) for seed in (0, 1))
    for chain in (before, other):  # away from the edges, where a graph's starting point is moved inside
        uniform = chain.neutral_state().level_probability
        chain.state.level_probability[:] = (chain.state.level_probability + uniform) / 2
    after = copy.deepcopy(before)
    if block == "rows":
        after.rows = other.rows
    elif block == "effect":
        after.state.effect[: coding.edges[1]] = other.state.effect[: coding.edges[1]]
    else:
        after.set_state({block: getattr(other.state, block)})
    graph = graph_density(name)(after) - graph_density(name)(before)
    for chain in (before, after) if planted else ():
        plant_bug(chain)
    return BLOCKS[name][block](after) - BLOCKS[name][block](before), graph


@pytest.mark.parametrize(("name", "block"), [(name, block) for name in MODELS for block in BLOCKS[name]])
def test_a_conditionals_match_the_graph(name, block):
    kernel, graph = block_changes(name, block)
    assert abs(graph) > 1e-3
    assert kernel == pytest.approx(graph, rel=1e-10, abs=1e-10)


def plant_bug(chain):
    """Give the kernel a floor under the shared variances that the graph does not have."""
    chain.priors = chain.priors._replace(floors=chain.priors.floors + 1)


@pytest.mark.parametrize("name", MODELS)
def test_a_catches_a_planted_bug(name):
    kernel, graph = block_changes(name, "precision", planted=True)
    assert abs(kernel - graph) > 1e-3


@cache
def prior_chains(name, count=700):
    """Chains set to joint draws of parameters and data. Limits condition the prior, so reject on them."""
    model = MODELS[name]
    graph = model.graph(model.coding(coded_table(bounds={}), MASSES))
    variables = graph.basic_RVs + graph.deterministics
    drawn = dict(zip([v.name for v in variables], pm.draw(variables, count, random_seed=1), strict=True))
    coding, chains = model.coding(coded_table(), MASSES), []
    for index in np.flatnonzero(drawn["gaps_1"].min(axis=1) > BOUNDS[1][0]):
        draw = {key: values[index] for key, values in drawn.items()}
        chain = model.chain(coding, model.priors(coding), np.random.default_rng(index))
        chain.set_state({key: draw[key] for key in chain.state._fields})
        rows = chain.rows
        for a, j in enumerate(coding.numbers):
            gap = f"off_mass_{j}" if j in MASSES else f"gaps_{j}"
            for status, key in enumerate([f"observed_{j}", gap, f"under_mass_{j}"]):
                rows.numbers[rows.status[:, a] == status, a] = draw.get(key, [])
        for f, j in enumerate(coding.factors):
            seen, gap = (f"observed_mass_{j}", f"mass_{j}") if j in MASSES else (f"observed_{j}", f"gaps_{j}")
            rows.levels[~rows.unknown[:, f], f] = rows.edges[f] + draw[seen]
            rows.levels[rows.unknown[:, f], f] = rows.edges[f] + draw[gap]
        if coding.target is None:
            rows.labels[:] = draw["label"]
        else:
            known = rows.known
            known[known >= 0] = draw["observed_3"]
            rows.labels[known >= 0], rows.labels[known < 0] = draw["observed_3"], draw["gaps_3"]
        chains.append(chain)
    return chains


def features(chain):
    """Parameters, cells, and how well the first fit the second: most bugs move only the last."""
    rows, state = chain.rows, chain.state
    if "effect" in state._fields:
        errors = residuals(chain)
        misfit = np.einsum("ia,iab,ib->i", errors, state.precision[rows.labels], errors)
    else:
        errors = (rows.numbers - state.mean[rows.labels]) * state.precision[rows.labels] ** 0.5
        misfit = (errors**2 * (rows.status != 2)).sum(axis=1)
    levels = state.level_probability[rows.labels[:, None], rows.levels]
    fits = [misfit, [misfit.sum()], levels, [levels.sum()], state.weight[rows.labels]]
    cells = [rows.numbers[rows.status == GAP], rows.levels[rows.unknown], rows.labels]
    return np.concatenate([np.ravel(x) for x in (*state, *fits, *cells)])


def worst_drift(name, count=None, sweeps=8, planted=False):
    """The largest z-score of a change in any feature's location or spread, and its 0.1% critical value."""
    chains = copy.deepcopy(prior_chains(name)[:count])
    before = [features(chain) for chain in chains]
    for chain in chains:
        if planted:
            plant_bug(chain)
        for _ in range(sweeps):
            chain.sweep()
    ranks = stats.rankdata([*before, *map(features, chains)], axis=0) / (2 * len(chains))
    scores = np.hstack([ranks, np.abs(ranks - 0.5)])
    change = scores[len(chains) :] - scores[: len(chains)]
    change = change[:, change.std(axis=0) > 0]
    z = change.mean(axis=0) / stats.sem(change, axis=0)
    return np.abs(z).max(), stats.t.isf(0.0005 / len(z), len(chains) - 1)


@pytest.mark.parametrize("name", MODELS)
def test_b_sweeps_keep_the_prior(name):
    z, critical = worst_drift(name)
    assert z < critical


@pytest.mark.parametrize("name", MODELS)
def test_b_catches_a_planted_bug(name):
    z, critical = worst_drift(name, count=100, sweeps=4, planted=True)
    assert z > critical


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("model", [bi.NaiveBayes(), bi.Mixture()], ids=lambda model: model.name)
def test_awkward_tables_have_a_finite_density(model, name):
    assert_finite_density(model.build(TABLES[name]()))


@pytest.mark.parametrize("name", ["zeros", "categories only"])
@pytest.mark.parametrize("model", ["naive_bayes", "mixture"])
def test_pymc_meets_the_contract(model, name):
    check_contract(TABLES[name](), impute(TABLES[name](), model, sampler="pymc", max_sweeps=4, chains=1))


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (bi.NaiveBayes("g"), "counts"),
        (bi.NaiveBayes(), "categories only"),
        (bi.Mixture(), "zeros"),
        (bi.Mixture(1), "one column"),
        (bi.Mixture(2, effect_scale=0), "exact copy"),
    ],
)
def test_prior_predictive_draws(model, table):
    data = TABLES[table]()
    graph = model.build(data)
    assert np.isfinite(graph.compile_logp()(graph.initial_point()))
    assert all(variable.name in graph.named_vars_to_dims for variable in graph.basic_RVs if variable.ndim)
    prior = pm.sample_prior_predictive(3, model=graph, random_seed=0)
    assert prior["prior_predictive"]["observed_0"].size == 3 * data.iloc[:, 0].count()
    assert np.isfinite(prior["prior"]["gaps_0"]).all()
