"""Dataset formats. `registry.read_source` tries one reader per format, and each returns a `DatasetSource`."""
