"""Sampling any model's graph with PyMC itself."""
