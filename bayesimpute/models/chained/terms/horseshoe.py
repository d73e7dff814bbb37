"""The prior of the scales of a horseshoe that is multiplied by a slab.

The product of the two normal densities is a narrower normal times ``(1 + (global * local / slab)^2)^-1/2``.
That factor belongs to the scales, which are therefore not quite independent half-Cauchys.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import log


class Horseshoe(NamedTuple):
    """The scales as one variable: each group's global one, then each term's local one."""

    widths: np.ndarray  # [group]: of the global scales' half-Cauchys
    group_of: np.ndarray  # [term]
    slab: float

    def variable(self, name: str, dims: tuple[str, ...]) -> Any:
        start = np.append(self.widths, np.ones(len(self.group_of)))
        return pm.CustomDist(
            name,
            start,
            random=self.draw,
            logp=self.logp,
            support_point=lambda rv, size, widths: pt.broadcast_to(widths, size),
            default_transform=log,
            dims=dims,
        )

    def products(self, scales: Any) -> Any:
        """Each term's global scale times its own."""
        return scales[..., self.group_of] * scales[..., len(self.widths) :]

    def deviations(self, scales: Any) -> Any:
        """Each term's prior standard deviation, with the slab's."""
        products = self.products(scales)
        return products / pt.sqrt(1 + (products / self.slab) ** 2)

    def logp(self, scales: Any, widths: Any) -> Any:
        """Terms whose sum is the log-density, up to a constant."""
        cauchy = pm.logp(pm.HalfCauchy.dist(widths), scales)
        factor = -0.5 * pt.log1p((self.products(scales) / self.slab) ** 2)
        return pt.inc_subtensor(cauchy[..., len(self.widths) :], factor)

    def draw(self, widths: np.ndarray, rng: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
        """Exact draws: each global scale from its marginal, then the local ones by inversion."""
        scales = np.empty(size)
        for k, (width, terms) in enumerate(zip(self.widths, np.bincount(self.group_of), strict=True)):
            for at in np.ndindex(scales.shape[:-1]):
                scales[*at, k] = self.slab * _draw_global(rng, width / self.slab, int(terms))
        ratio = scales[..., self.group_of] / self.slab
        u = rng.random(ratio.shape)
        both = (1 - u * u) * _sinc(ratio, 1 + u) * _sinc(ratio, 1 - u)
        scales[..., len(self.widths) :] = u * _sinc(ratio, u) / np.sqrt(both)
        return scales


def _sinc(ratio: np.ndarray, times: np.ndarray | float = 1.0) -> np.ndarray:
    """sin(x) / x at x = times * arccos(ratio), which is real for a ratio above 1 too."""
    return np.sinc(times * np.arccos(ratio + 0j) / np.pi).real


def _draw_global(rng: np.random.Generator, width: float, terms: int) -> float:
    """A global scale over the slab's, by rejection under a staircase.

    Its density is a half-Cauchy's times ``1 / _sinc``, which falls, for each local scale integrated out.
    """
    edges = np.append(0, np.geomspace(1e-15, np.pi / 2, 200))  # a half-Cauchy's arctangent is uniform
    heights = (np.pi / 2 * _sinc(width * np.tan(edges[:-1]))) ** -terms
    areas = heights * np.diff(edges)
    while True:
        step = rng.choice(len(areas), p=areas / areas.sum())
        ratio = width * np.tan(rng.uniform(edges[step], edges[step + 1]))
        if rng.random() * heights[step] < (np.pi / 2 * _sinc(ratio)) ** -terms:
            return ratio
