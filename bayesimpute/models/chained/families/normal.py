"""A number: ``g(y) = predictor + noise``, where g is an increasing broken line. See `noise`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.random import Generator

from bayesimpute.models.chained.design import Design
from bayesimpute.models.chained.families import noise as kernels
from bayesimpute.models.chained.families.base import OPEN, Arrays, Family, Named, Target, under
from bayesimpute.models.chained.families.products import draw_from_products
from bayesimpute.models.chained.spec import Labels, transform
from bayesimpute.models.chained.terms import Predictor
from bayesimpute.models.chained.terms.forest import Forest, SplitPrior
from bayesimpute.table.inference import STRAY

if TYPE_CHECKING:
    from bayesimpute.models.chained.scope import Scope

REACH = 2  # times the observed range: how far beyond it flexible noise may draw
VARIANCE_TREES = 0.2, 30  # at most this share of the trees, and one for so many rows


class Normal(Family):
    """Its parameters are each cell's centre and precision, on the transformed scale."""

    def __init__(self, target: Target) -> None:
        spec, priors = target.spec, target.priors
        self.predictor, self.line = Predictor(spec, priors), spec.transformation
        self.flexible = bool(spec.flexible_noise)
        trees = (
            min(priors.trees * VARIANCE_TREES[0], spec.counts[0] / VARIANCE_TREES[1])
            * spec.split_weights.any()
        )
        self.settings = np.array([0.5, 0.05 * self.flexible, 0.0, 4.0])
        self.forest = Forest.bare(int(trees) * self.flexible, 1.0)
        self.splits = SplitPrior(np.cumsum(spec.split_weights), spec.knots)
        self.plain = len(self.predictor.terms) == 1 and self.line.shape[1] == 2 and not self.flexible
        self.keeps_moments = self.line.shape[1] == 2 and not (self.flexible or target.field.near_bound)
        self.title = "normal linear regression" if self.plain else "additive regression"
        self.parts = ("transformed",) * (self.line.shape[1] > 2) + ("flexible_noise",) * self.flexible
        # Variance trees multiply, and could give a corner that has no data any spread at all.
        ends = self.line[0, [0, -1], None]
        self.reach = ends + REACH * (ends - ends[::-1]) if self.flexible and not target.asked else OPEN

    @classmethod
    def of(cls, target: Target) -> Self:
        return cls(target)

    def response(self, design: Design, values: np.ndarray) -> Arrays:
        return (transform(self.line, self._usual(values)).astype(np.float32),)

    def update(self, rng: Generator, design: Design, response: Arrays) -> None:
        matrix, weights, residual, wide, scratch, size = design[:6]
        if size and not self.predictor.linear.coefficients[0, 0]:
            self._start(rng, design, response[0])
        self.predictor.evaluate(residual, design)
        kernels.weigh_rows(rng, matrix, self.settings, self.forest, response[0], weights, residual, wide)
        self.predictor.update(rng, design)
        kernels.update_noise(
            rng, matrix, self.settings, self.forest, self.splits, size, weights, residual, wide, scratch
        )

    def update_from_products(
        self, rng: Generator, products: np.ndarray, sources: np.ndarray, gaps: Design
    ) -> None:
        linear = self.predictor.linear
        own = linear.prior, linear.coefficients[0], linear.local[0], linear.overall[0]
        draw_from_products(rng, products, sources, gaps.matrix, self.line, *own, self.settings)

    def predict(self, design: Design) -> Arrays:
        centre, precision = np.empty((2, len(design.weights)), np.float32)
        self.predictor.evaluate(centre, design)
        kernels.precisions(design.matrix, self.settings, self.forest, design.size, precision)
        return centre[: design.size], precision[: design.size]

    def draw(self, parameters: Arrays, noise: np.ndarray, limits: np.ndarray = OPEN) -> Arrays:
        (centre, precision), out = parameters, np.empty((2, noise.shape[1]))
        kernels.draw_numbers(centre, precision, self.settings, self.line, self._limits(limits), noise, out)
        return out[0], out[1]

    def logpdf(self, parameters: Arrays, values: np.ndarray, limits: np.ndarray = OPEN) -> np.ndarray:
        (centre, precision), out = parameters, np.empty(len(values))
        limits = limits if limits is OPEN else self._limits(limits)
        kernels.log_densities(centre, precision, self.settings, self.line, limits, self._usual(values), out)
        return out

    def smooth(self, parameters: Arrays, values: np.ndarray) -> np.ndarray:
        return np.ones(len(values), bool)

    def moved(self, parameters: Arrays, shift: np.ndarray, stretch: float) -> Arrays:
        return parameters[0] + shift / np.sqrt(parameters[1]), parameters[1] * math.exp(-2 * stretch)

    def state(self) -> dict[str, np.ndarray]:
        return self.predictor.state() | {"noise": self.settings} | under("variance", self.forest._asdict())

    def graph(self, scope: "Scope") -> Callable[..., Any]:
        """Gaps are truncated to their limits. Observed values are not, so the parameters stay conjugate."""
        import pymc as pm
        import pytensor.tensor as pt
        from pymc.distributions.transforms import Interval

        from bayesimpute.models.chained.terms.forest_graph import Growth, add_forest

        predictor, own = self.predictor.graph(scope.within("number")), scope.within("noise")
        scale, wide = own.add(pm.HalfCauchy, "sd", kernels.NOISE_SCALE), list(self.settings[1:])
        if self.flexible:
            wide = [
                scope.add(pm.Beta, "wide_share", *kernels.SHARE_PRIOR),
                scope.add(pm.Deterministic, "wide_shift", scale * scope.add(pm.Normal, "wide_shift_z")),
                scope.add(pm.InverseGamma, "wide_inflation", *kernels.INFLATION_PRIOR),
            ]
        scope.bind(self.settings, pt.stack([scale**2, *wide]))
        if len(self.forest.leaves):
            tree, shares = add_forest(own, self.forest, Growth(self.splits, False, kernels.VARIANCE_DEPTH))
            leaves = own.add(pm.Gamma, "leaf", kernels.LEAF_SHAPE, kernels.LEAF_SHAPE, dims=tree)
            scope.bind(self.forest.leaves, leaves)

        def variable(name: str, design: Design, response: Any, limits: np.ndarray, dims: Any) -> Any:
            centre, sd, (knots, line) = predictor(design.matrix), scale, self.line
            if len(self.forest.leaves):
                sd = sd * pt.exp(-0.5 * pt.dot(shares(design.matrix), pt.log(leaves)))
            kind, bounds = pm.Normal, {}
            options = {"observed": response[0]} if response else {"dims": dims}
            ends = transform(self.line, self._limits(limits).squeeze(1 if limits.shape[1] == 1 else ()))
            if not response and np.isfinite(ends).any():
                low, high = (end if np.isfinite(end).any() else None for end in ends)
                kind, bounds = pm.TruncatedNormal, {"lower": low, "upper": high}
                options["default_transform"] = Interval(bounds_fn=lambda *_: (low, high))
            own = name if np.array_equal(knots, line) else f"{name}_transformed"
            if self.flexible:
                parts = [
                    kind.dist(centre + d, sd * w, **bounds) for d, w in [(0, 1), (wide[1], wide[2] ** 0.5)]
                ]
                value = pm.Mixture(own, pt.stack([1 - wide[0], wide[0]]), parts, **options)
            else:
                value = kind(own, centre, sd, **bounds, **options)
            if response or own == name:
                return value
            slopes = np.diff(knots) / np.diff(line)
            bends = (pt.maximum(value[:, None] - line[1:-1], 0.0) * np.diff(slopes)).sum(axis=1)
            return pm.Deterministic(name, knots[0] + slopes[0] * (value - line[0]) + bends, dims=dims)

        return variable

    def labelled(self, labels: Labels) -> Named:
        yield "coefficient", labels.coefficients(), self.predictor.linear.coefficients[0]
        yield "sigma", [labels.outcome], np.sqrt(self.settings[[kernels.VARIANCE]])

    def _limits(self, limits: np.ndarray) -> np.ndarray:
        return limits if self.reach is OPEN else np.minimum(np.maximum(limits, self.reach[0]), self.reach[1])

    def _usual(self, values: np.ndarray) -> np.ndarray:
        """One typing error must not set the scale of every draw."""
        if not self.flexible:
            return values
        low, high = self.line[0, 0], self.line[0, -1]
        inside = np.minimum(np.maximum(values, low), high)
        return np.where(np.abs(values - inside) > STRAY * (high - low), inside, values)

    def _start(self, rng: Generator, design: Design, response: np.ndarray) -> None:
        """Begin at the linear fit, with the other terms on the scale of its errors."""
        weights, residual, size, linear = design.weights, design.residual, design.size, self.predictor.linear
        weights[size:], residual[size:], residual[:size], variance = 0, 0, response, 1.0
        for _ in range(4 if size - linear.coefficients.size >= 10 else 0):
            weights[:size] = 1 / variance
            linear.update(rng, design, 0, self.predictor)
            variance = max(float(np.mean(residual[:size] ** 2)), 1e-10)
        self.settings[kernels.VARIANCE] = variance
        for term in self.predictor.terms:
            term.start(variance)
