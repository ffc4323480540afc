"""The sections of scripts/benchmark.py, and the baselines that they compare with."""
