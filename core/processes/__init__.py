"""Starts programs, watches them, and leaves none running."""
