"""The values of the fields of ``NormalizationFormula``.

Refer to them as ``norm_terms.NAME``: TorchScript accepts a string constant only as an attribute of a module.
"""

# Edits of the self-loops, before degrees are computed.
KEEP_LOOPS = "keep"
REMOVE_LOOPS = "remove"
ADD_LOOPS = "add"  # add one to every node
ADD_REMAINING_LOOPS = "add remaining"  # add one to each node that has none
REPLACE_LOOPS = "replace"  # REMOVE_LOOPS, then ADD_LOOPS
DEDUPLICATE_AND_ADD_REMAINING_LOOPS = "deduplicate and add remaining"  # of several on a node, the last one is kept

# The weighted degree D.
NO_DEGREE = "none"
IN_DEGREE = "in"  # the row sums of A
OUT_DEGREE = "out"  # the column sums of A

# Diagonal matrices, as functions of D. The inverse of zero is taken to be zero.
ZERO = "0"
IDENTITY = "I"
DEGREE = "D"
INVERSE_DEGREE = "D^-1"
INVERSE_SQRT_DEGREE = "D^-1/2"

# The row scale of a mean: the inverse of the row's number of entries, whatever their weights.
INVERSE_ROW_NNZ = "1/nnz"
