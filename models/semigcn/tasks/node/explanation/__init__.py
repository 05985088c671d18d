"""Explain a fitted model by perturbing its inputs: one node's prediction, and the importance of each column."""
