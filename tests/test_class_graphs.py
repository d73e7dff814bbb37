"""The graphs of naive Bayes and the mixture, and the two tests that tie the kernels to them.

A: moving one block changes the kernel's conditional log-density as it changes the graph's.
B: sweeps from a draw of the graph's prior leave the distribution where it was.
"""

import copy
from functools import cache

import numpy as np
import pymc as pm
import pytest
from awkward import TABLES
from class_tables import BOUNDS, MASSES, coded_table, warm_chain
from graph_checks import uncompiled  # noqa: F401
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

import bayesimpute as bi
from bayesimpute.graphs.mixture import bartlett_point
from bayesimpute.kernels import class_parameters as shared
from bayesimpute.kernels import mixture_density as density
from bayesimpute.kernels import mixture_parameters as mixture
from bayesimpute.kernels import naive_bayes_rows
from bayesimpute.kernels.row_state import GAP, SEEN

MODELS = {
    "target": bi.NaiveBayes("c3", mean_scale=0.7),
    "latent": bi.NaiveBayes(classes=2, concentration=3, mean_scale=0.7),
    "mixture": bi.Mixture(2, concentration=3, mean_scale=0.7, effect_scale=0.5, pooling=3),
}


def gamma(x, conditional):
    return stats.gamma.logpdf(x, conditional.shape, scale=1 / conditional.rate).sum()


def inverse_gamma(x, conditional):
    return stats.invgamma.logpdf(x, conditional.shape, scale=conditional.rate).sum()


def sizes(chain):
    return np.bincount(chain.rows.labels, minlength=chain.priors.components)


def weight(chain):
    return stats.dirichlet.logpdf(
        chain.state["weight"], shared.weight_conditional(sizes(chain), chain.priors)
    )


def level_probability(chain):
    counts, _ = shared.count_levels(chain.rng, chain.rows, chain.state["level_weight"], len(sizes(chain)))
    return (
        (shared.level_conditional(chain.state, counts) - 1) * np.log(chain.state["level_probability"])
    ).sum()


def mean_variance(chain):
    conditional = shared.mean_variance_conditional(chain.state["mean"], chain.priors)
    return inverse_gamma(chain.state["mean_variance"], conditional)


def unlimited_gaps(chain):
    """The density of the numbers that naive Bayes' parameter updates integrate out."""
    rows, state = chain.rows, chain.state
    terms = stats.norm.logpdf(
        rows.numbers, state["mean"][rows.labels], state["precision"][rows.labels] ** -0.5
    )
    return terms[(rows.status != SEEN) & ~((rows.status == GAP) & np.isfinite(rows.low))].sum()


def class_mean(chain):
    moments = shared.class_moments(chain.rows, len(sizes(chain)))
    mean, precision = shared.class_mean_conditional(chain.state, moments)
    return stats.norm.logpdf(chain.state["mean"], mean, precision**-0.5).sum() + unlimited_gaps(chain)


def class_precision(chain):
    moments = shared.class_moments(chain.rows, len(sizes(chain)))
    conditional = shared.class_precision_conditional(chain.state, moments, chain.priors)
    return gamma(chain.state["precision"], conditional) + unlimited_gaps(chain)


def class_shared_variance(chain):
    conditional = shared.shared_variance_conditional(chain.state["precision"], chain.priors)
    return gamma(chain.priors.floors + chain.state["shared_variance"], conditional)


def class_rows(chain):
    rows, classes = chain.rows, naive_bayes_rows.Classes.of(chain.state, chain.rows)
    weights, _ = naive_bayes_rows.class_probabilities(rows, classes, chain.coding.known, True)
    mean, root, mass = (x.T[rows.labels] for x in (classes.mean, classes.root_precision, classes.log_mass))
    numbers = stats.norm.logpdf(rows.numbers, mean, 1 / root) - mass * (rows.status == GAP)
    levels = classes.log_probability[rows.levels, rows.labels[:, None]]
    labels = np.log(weights[np.arange(len(weights)), rows.labels])
    return labels.sum() + numbers[rows.status != SEEN].sum() + levels[rows.unknown].sum()


def residuals(chain):
    return mixture.row_residuals(chain.rows, chain.state["mean"], chain.state["effect"])


def offsets(chain, groups, values, variances):
    precision, shift = mixture.offset_conditional(
        residuals(chain), chain.rows.labels, groups, values, chain.state["precision"], variances
    )
    return (values * shift).sum() - np.einsum("ga,gab,gb", values, precision, values) / 2


def component_mean(chain):
    return offsets(chain, chain.rows.labels, chain.state["mean"], chain.state["mean_variance"])


def first_effect(chain):
    own = chain.state["effect"][: chain.rows.edges[1]]
    return offsets(chain, chain.rows.levels[:, 0].copy(), own, chain.state["effect_variance"][0])


def effect_variance(chain):
    conditional = mixture.effect_variance_conditional(chain.state, chain.rows.edges, chain.priors)
    return inverse_gamma(chain.state["effect_variance"], conditional)


def loading_variance(chain):
    return inverse_gamma(chain.state["loading_variance"], mixture.loading_variance_conditional(chain.state))


def covariance_terms(chain):
    scatter = mixture.scatters(residuals(chain), chain.rows.labels, len(sizes(chain)))
    return mixture.shared_factor(chain.state, chain.priors), sizes(chain), scatter


def component_precision(chain):
    factor, counts, scatter = covariance_terms(chain)
    degrees, factors = mixture.precision_conditional(factor, chain.state["pooling"], counts, scatter)
    terms = zip(chain.state["precision"], degrees, np.linalg.inv(factors @ factors.mT), strict=True)
    return sum(stats.wishart.logpdf(*term) for term in terms)


def shared_factor(chain):
    factor = mixture.shared_factor(chain.state, chain.priors)
    diagonal, upper = mixture.shared_conditional(chain.state, chain.state["precision"])
    return gamma(factor.diagonal() ** 2, diagonal) - (np.tril(upper.T @ factor, -1) ** 2).sum() / 2


def pooling(chain):
    value = float(chain.state["pooling"])
    collapsed = mixture.pooling_log_density(value, *covariance_terms(chain), chain.priors)
    return collapsed - np.log(value) + component_precision(chain)


def component_rows(chain):
    rows, components = chain.rows, density.Components.of(chain.state, chain.rows.edges)
    work, total = density.Work.of(components), 0.0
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
    factor, d = mixture.shared_factor(chain.state, chain.priors), len(chain.priors.floors)
    scale = np.log(np.sqrt(mixture.degrees(chain.state["pooling"], d)) * factor.diagonal()).sum()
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


def block_changes(name, block):
    """The change in the kernel's log-density, and in the graph's, when a block takes another value."""
    coding = MODELS[name].coding(coded_table(), MASSES)
    before, other = (warm_chain(MODELS[name], coding, seed) for seed in (0, 1))
    for chain in (before, other):  # away from the edges, where a graph's starting point is moved inside
        uniform = chain.neutral_state()["level_probability"]
        chain.state["level_probability"] = (chain.state["level_probability"] + uniform) / 2
    after = copy.deepcopy(before)
    if block == "rows":
        after.rows = other.rows
    elif block == "effect":
        after.state[block][: coding.edges[1]] = other.state[block][: coding.edges[1]]
    else:
        after.state[block] = other.state[block]
    return [f(after) - f(before) for f in (BLOCKS[name][block], graph_density(name))]


@pytest.mark.parametrize(("name", "block"), [(name, block) for name in MODELS for block in BLOCKS[name]])
def test_a_conditionals_match_the_graph(name, block):
    kernel, graph = block_changes(name, block)
    assert abs(graph) > 1e-3
    assert kernel == pytest.approx(graph, rel=1e-10, abs=1e-10)


def plant_bug(name, monkeypatch):
    """Count each row twice in the precisions' degrees of freedom."""
    if name == "mixture":
        right = mixture.precision_conditional
        monkeypatch.setattr(mixture, "precision_conditional", lambda a, p, n, s: right(a, p, 2 * n, s))
    else:
        right = shared.class_precision_conditional

        def wrong(state, moments, priors):
            shape, rate = right(state, moments, priors)
            return shared.Gamma(shape + moments[0] / 2, rate)

        monkeypatch.setattr(shared, "class_precision_conditional", wrong)


@pytest.mark.parametrize("name", ["latent", "mixture"])
def test_a_catches_a_planted_bug(name, monkeypatch):
    plant_bug(name, monkeypatch)
    kernel, graph = block_changes(name, "precision")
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
        chain.state = {key: np.array(draw[key]) for key in chain.state}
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
            chain.coding = copy.copy(coding)
            vars(chain.coding)["known"] = known = coding.known.copy()
            known[known >= 0] = draw["observed_3"]
            rows.labels[known >= 0], rows.labels[known < 0] = draw["observed_3"], draw["gaps_3"]
        chains.append(chain)
    return chains


def features(chain):
    """Parameters, cells, and how well the first fit the second: most bugs move only the last."""
    rows, state = chain.rows, chain.state
    if "effect" in state:
        errors = residuals(chain)
        misfit = np.einsum("ia,iab,ib->i", errors, state["precision"][rows.labels], errors)
    else:
        errors = (rows.numbers - state["mean"][rows.labels]) * state["precision"][rows.labels] ** 0.5
        misfit = (errors**2 * (rows.status != 2)).sum(axis=1)
    levels = state["level_probability"][rows.labels[:, None], rows.levels]
    fits = [misfit, [misfit.sum()], levels, [levels.sum()], state["weight"][rows.labels]]
    cells = [rows.numbers[rows.status == GAP], rows.levels[rows.unknown], rows.labels]
    return np.concatenate([np.ravel(x) for x in (*state.values(), *fits, *cells)])


def worst_drift(name, count=None, sweeps=8):
    """The largest z-score of a change in any feature's location or spread, and its 0.1% critical value."""
    chains = copy.deepcopy(prior_chains(name)[:count])
    before = [features(chain) for chain in chains]
    for chain in chains:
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


@pytest.mark.parametrize("name", ["latent", "mixture"])
def test_b_catches_a_planted_bug(name, monkeypatch):
    plant_bug(name, monkeypatch)
    z, critical = worst_drift(name, count=100, sweeps=4)
    assert z > critical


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
def test_graphs_of_awkward_tables(model, table):
    data = TABLES[table]()
    graph = model.build(data)
    assert np.isfinite(graph.compile_logp()(graph.initial_point()))
    assert all(variable.name in graph.named_vars_to_dims for variable in graph.basic_RVs if variable.ndim)
    prior = pm.sample_prior_predictive(3, model=graph, random_seed=0)
    assert prior["prior_predictive"]["observed_0"].size == 3 * data.iloc[:, 0].count()
    assert np.isfinite(prior["prior"]["gaps_0"]).all()
