"""Expressions and model formulas: reading them without running code, and their design matrices."""
