"""The Dagster assets, a file per stage. Each needs a resource `build`, which is a `Build`."""
