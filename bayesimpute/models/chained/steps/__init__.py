"""The moves of a chain: a conditional step for each column, block updates, and delta adjustments."""
