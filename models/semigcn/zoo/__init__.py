"""The registry of the models that `fit` can train."""
