"""Comparing algorithms over workloads and seeds."""
