"""Combining the analyses of completed tables. Nothing here knows how the tables were imputed."""

from bayesimpute.pooling.descriptives import table_one
from bayesimpute.pooling.pooled import Pooled
from bayesimpute.pooling.posterior import PooledPosterior
from bayesimpute.pooling.rules import JointTest
from bayesimpute.pooling.running import pool, pool_tables
from bayesimpute.pooling.survival import SurvivalCurves, kaplan_meier

__all__ = [
    "JointTest",
    "Pooled",
    "PooledPosterior",
    "SurvivalCurves",
    "kaplan_meier",
    "pool",
    "pool_tables",
    "table_one",
]
