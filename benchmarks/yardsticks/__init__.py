"""Fixed tests of accuracy, validity and speed, with seeds that are frozen across NumPy versions."""
