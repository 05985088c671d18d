"""Item recommendation from user-item interactions."""
