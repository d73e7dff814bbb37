"""BIIG and WBIIG."""

from bayesimpute.models.biig.model import BIIG, WBIIG

__all__ = ["BIIG", "WBIIG"]
