"""Functions of arrays that several models share, and the compiler of every kernel."""
