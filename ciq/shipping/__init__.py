"""Applying an ACF in a real build, so that what ships is what was measured."""
