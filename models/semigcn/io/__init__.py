"""Read a user's graph from files or in-memory objects, and write it to a memory-mapped store."""
