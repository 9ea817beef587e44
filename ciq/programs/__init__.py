"""Tuning a whole program: its hottest kernels at once, and then the program with and without."""
