"""The pymoo Problem, the algorithms, and the confirmation of their results."""
