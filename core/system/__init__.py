"""Runs, replays and explains one system of agents. It needs no Ray, Dagster, folder or recipe."""
