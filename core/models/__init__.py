"""Engines that answer chat requests, and the journal of their replies."""
