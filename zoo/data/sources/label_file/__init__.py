"""Datasets whose labels or splits come from CSV files or `path label` lists. The entry point is in `reader`."""
