"""A reader for each file format. Every reader yields rows lazily, so a limit stops it early."""
