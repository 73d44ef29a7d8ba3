"""The only code that knows formats 1 and 2.

`folder` migrates an output folder, and `releases` shows an old release as one of today's format.
"""
