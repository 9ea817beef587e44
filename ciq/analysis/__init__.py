"""Statistics, Pareto fronts and plots."""
