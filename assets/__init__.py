"""The Dagster assets, with a file for each. One step makes all the partitioned ones: see `labelling`."""
