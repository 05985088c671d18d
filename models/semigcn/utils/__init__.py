"""Atomic files, devices, seeds, chunking, spilling and the distributed context."""
