"""Bundled teams: agents that a recipe describes, in one of a few topologies."""
