"""Convert a user's columns and edges to node features, with state that can be saved and applied to new nodes."""
