"""Statistics and Pareto fronts."""
