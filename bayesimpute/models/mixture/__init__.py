"""The mixture of normals."""

from bayesimpute.models.mixture.model import Mixture

__all__ = ["Mixture"]
