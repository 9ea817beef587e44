"""The things that can be tuned."""
