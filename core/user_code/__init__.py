"""Runs a user's functions in threads, and stops those that take too long."""
