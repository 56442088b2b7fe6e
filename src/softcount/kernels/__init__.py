"""Compiled arithmetic: arrays in, arrays out. No other package imports Numba.

Rows are stored in panels of 32, so that a column of a panel is one vector. A lane is one class of
one start. Data has shape (panels, columns, 32), and a tile of log-densities or responsibilities
has shape (panels, lanes, 32). Kernels check no bounds: their callers own the shapes.
"""
