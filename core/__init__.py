"""Misstep builds datasets of agent failures whose labels are confirmed by replay."""
