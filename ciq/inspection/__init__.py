"""Measuring saved ACFs again, to explain them or to verify them."""
