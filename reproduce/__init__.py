"""The tables and figures of Kipf & Welling (2017), recomputed."""
