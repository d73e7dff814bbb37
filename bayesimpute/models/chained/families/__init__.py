"""The distributions that a column may be given."""

from bayesimpute.models.chained.families.base import Family, Target
from bayesimpute.models.chained.families.counts import NegativeBinomial
from bayesimpute.models.chained.families.cumulative import Cumulative
from bayesimpute.models.chained.families.hazards import Hazards
from bayesimpute.models.chained.families.hurdle import Hurdle
from bayesimpute.models.chained.families.multinomial import Multinomial
from bayesimpute.models.chained.families.normal import Normal

FAMILIES: list[type[Family]] = [Hazards, NegativeBinomial, Multinomial, Cumulative, Hurdle, Normal]


def family_for(target: Target) -> Family:
    """The first of `FAMILIES` that suits."""
    return next(filter(None, (kind.of(target) for kind in FAMILIES)))
