"""Running stages on Ray and landing their results."""
