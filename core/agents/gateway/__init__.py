"""Runs a user's own agents, unchanged, behind a loopback server that speaks the OpenAI protocol."""
