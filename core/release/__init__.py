"""Assembling, describing and opening releases."""
