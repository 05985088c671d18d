"""The networks, one in each file. Import them from :mod:`semigcn.nn`."""
