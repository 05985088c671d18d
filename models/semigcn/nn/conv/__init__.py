"""The graph convolutions, one in each file. Import them from :mod:`semigcn.nn`."""
