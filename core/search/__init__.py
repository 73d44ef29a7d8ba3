"""Finding and confirming the decisive step by experiment."""
