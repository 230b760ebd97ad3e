"""Fused loops for a CPU, which Numba compiles on first use and keeps on disk. They take NumPy arrays.

Importing Numba takes time, so the operators in `ops/` import a kernel only when they call it.
"""
