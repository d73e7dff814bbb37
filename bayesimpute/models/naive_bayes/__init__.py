"""Naive Bayes."""

from bayesimpute.models.naive_bayes.model import NaiveBayes

__all__ = ["NaiveBayes"]
