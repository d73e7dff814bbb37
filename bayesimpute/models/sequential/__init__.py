"""The sequence of regressions."""

from bayesimpute.models.sequential.model import SequentialRegression

__all__ = ["SequentialRegression"]
