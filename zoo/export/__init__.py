"""Export of weights to other runtimes, verified against the source model."""
