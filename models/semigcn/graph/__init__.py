"""Graphs as layers read them: views, normalization, caching, receptive fields and neighbor sampling."""
