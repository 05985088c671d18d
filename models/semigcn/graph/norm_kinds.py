"""The values of ``Normalization.kind`` and ``Normalization.option``.

Exported programs store these strings as arguments of the operator ``semigcn::propagate``, so they must not change.
Refer to them as ``norm_kinds.NAME``: TorchScript accepts a string constant only as an attribute of a module.
"""

# Kinds. ``A`` is the weighted adjacency matrix, and ``D`` its diagonal matrix of in-degrees.
ADJACENCY = "adjacency"  # A
BINARY = "pattern"  # 1 for each edge
MEAN = "mean"  # A with each row divided by its number of entries
SYMMETRIC = "symmetric"  # D^-1/2 A D^-1/2
IDENTITY_PLUS_SYMMETRIC = "identity+symmetric"  # I + D^-1/2 A D^-1/2
RENORMALIZED = "renormalised"  # SYMMETRIC after adding a self-loop to each node that has none
LAPLACIAN = "laplacian"  # 2 L / λmax − I

# The option that every kind accepts. For LAPLACIAN, it is PyG's ``normalization=None``: L = D − A.
DEFAULT_OPTION = ""

# The option of BINARY.
WITH_SELF_LOOPS = "loops"  # exactly one self-loop on each node

# The options of RENORMALIZED: what PyG does with existing self-loops, which depends on the input format.
ADD_SELF_LOOPS = "add"  # keep them, and add one to every node
REPLACE_SELF_LOOPS = "replace"  # remove them, and add one to every node
KEEP_LAST_SELF_LOOP = "last"  # keep only the last one of each node, and add one to each node that has none

# The options of LAPLACIAN, which are the values of PyG's ``normalization``.
SYMMETRIC_LAPLACIAN = "sym"  # L = I − D^-1/2 A D^-1/2
RANDOM_WALK_LAPLACIAN = "rw"  # L = I − D^-1 A
