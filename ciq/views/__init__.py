"""A run as people look at it: plots, the choice of a point, and HTML."""
