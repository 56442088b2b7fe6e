"""Measurements: each class has means, and variances or a covariance matrix.

The likelihood is unbounded, since a class can shrink onto a few rows or one repeated value. A floor
far below each column's resolution keeps such a class finite, and `flaws` exposes it to the search.
"""
