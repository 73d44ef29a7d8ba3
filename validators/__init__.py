"""Checks on partitions and releases: Great Expectations suites, integrity, leakage and secrets."""
