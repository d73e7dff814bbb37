"""The analysis of one completed table: our own regressions, and reading other libraries' fits."""
