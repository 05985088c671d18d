"""Benchmarks that measure semigcn and the competing implementations in the same run: ``semigcn bench``."""
