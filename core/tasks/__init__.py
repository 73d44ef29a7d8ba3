"""Where tasks come from: files, presets, the Hub and generators."""
