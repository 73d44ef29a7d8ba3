"""Finds and proves a failed run's decisive step. `protocol` is all that it needs of the run."""
