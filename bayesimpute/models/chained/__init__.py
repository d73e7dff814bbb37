"""Chained equations, the default model."""

from bayesimpute.models.chained.model import ChainedEquations

__all__ = ["ChainedEquations"]
