"""A reader for each format of table. Every reader yields rows lazily, so a limit stops it early."""
