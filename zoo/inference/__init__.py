"""Inference with weight files and exported files."""
