"""Runs that other systems recorded, read into Misstep's steps."""

from misstep.traces.read import read_traces
from misstep.traces.records import Rejected, SourceLabel, Trace

__all__ = ["Rejected", "SourceLabel", "Trace", "read_traces"]
