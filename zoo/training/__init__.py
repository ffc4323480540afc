"""Training: `api.train` builds the components, and `Trainer.fit` runs the loop."""
