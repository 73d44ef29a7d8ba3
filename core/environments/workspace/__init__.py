"""Workspaces: a file system and a shell for each episode, and the Harbor tasks that run in them."""
