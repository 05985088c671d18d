"""Differentiable operations, written once for all backends, and their sparse operand."""
