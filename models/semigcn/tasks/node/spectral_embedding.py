"""A node embedding from the leading eigenvectors of the regularized adjacency ``S = (D + τ)^-1/2 A (D + τ)^-1/2``.

With ``S V = V Λ`` and the basis ``B = (D + τ)^-1/2 V``, a row of ``A B`` is a multiple of that row of ``V Λ``. So a
node's embedding is a sum over its neighbors' rows of the basis, which also defines it for a node that is added later.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...ops.spmm import spmm
from .inputs import GraphInputs

MIN_COMPONENTS = 8
MAX_COMPONENTS = 512
MIN_NODES_PER_COMPONENT = 8
# Large graphs get fewer components: these bound the size of the basis, and the work of one product with it.
MAX_BASIS_NUMEL = 2**24
MAX_PRODUCT_FLOPS = 2**31
# τ, as a fraction of the mean degree. It keeps small components and chains from taking the leading eigenvectors.
DEGREE_REGULARIZATION = 0.1
# On BlogCatalog, these give the 256th eigenvalue to three digits.
NUM_SUBSPACE_ITERATIONS = 3
CHEBYSHEV_DEGREE = 6
# The numbers of leading components that are normalized separately, so that a linear model sees several resolutions.
RESOLUTIONS = (8, 32, 128)
# A new node gets a row of the basis if it is at most this far from a node of the training graph.
MAX_EXTENSION_HOPS = 3


def _multiply_adjacency(inputs: GraphInputs, x: Tensor) -> Tensor:
    return inputs.concatenate_rows(spmm(matrix, x) for _, matrix in inputs.iter_adjacency_chunks(x.size(1)))


def _choose_num_components(num_nodes: int, nnz: int) -> int:
    limits = (num_nodes // MIN_NODES_PER_COMPONENT, MAX_BASIS_NUMEL // num_nodes, MAX_PRODUCT_FLOPS // max(1, nnz))
    return min(num_nodes, max(MIN_COMPONENTS, min(MAX_COMPONENTS, *limits)))


def compute_spectral_basis(inputs: GraphInputs, seed: int) -> Tensor:
    """Compute the basis by Chebyshev-filtered subspace iteration (Zhou et al., 2006) from random vectors.

    Returns:
        float16 columns in the order of decreasing eigenvalue, up to a factor, shape ``[num_nodes, num_components]``.
    """
    num_components = _choose_num_components(inputs.num_nodes, inputs.adjacency.matrix.nnz)
    degree = _multiply_adjacency(inputs, torch.ones(inputs.num_nodes, 1, device=inputs.device))
    scale = torch.where(degree > 0, (degree + DEGREE_REGULARIZATION * degree.mean()).rsqrt(), 0)

    def multiply(x: Tensor) -> Tensor:
        return _multiply_adjacency(inputs, x * scale).mul_(scale)

    generator = torch.Generator().manual_seed(seed)
    vectors = torch.randn(inputs.num_nodes, num_components, generator=generator).to(inputs.device)
    cutoff = 0.0
    for _ in range(NUM_SUBSPACE_ITERATIONS):
        # The polynomial is small for the eigenvalues from -1 to cutoff, and grows fast above them.
        center = (cutoff - 1) / 2
        radius = (cutoff + 1) / 2
        previous = vectors
        vectors = multiply(vectors).sub_(vectors, alpha=center).div_(radius)
        for _ in range(CHEBYSHEV_DEGREE - 1):
            following = multiply(vectors).sub_(vectors, alpha=center).mul_(2 / radius).sub_(previous)
            previous = vectors
            vectors = following
        vectors = torch.linalg.qr(vectors).Q.contiguous()
        eigenvalues, rotation = torch.linalg.eigh((vectors.T @ multiply(vectors)).double())
        vectors = vectors @ rotation.flip(1).float()
        cutoff = max(0.0, float(eigenvalues[0]))
    basis = vectors * scale
    return (basis / basis.abs().max().clamp(min=torch.finfo().tiny)).half()


def extend_basis(inputs: GraphInputs, basis: Tensor, node_index: Tensor) -> Tensor:
    """Return a row of the basis for each node of ``inputs``. That of a new node is the mean over its neighbors.

    Args:
        inputs: A graph that may have other nodes and edges than the training graph.
        basis: The result of :func:`compute_spectral_basis` for the training graph.
        node_index: The index in ``inputs`` of each row of ``basis``, or -1.
    """
    is_present = node_index >= 0
    extended = torch.zeros(inputs.num_nodes, basis.size(1), device=inputs.device)
    extended[node_index[is_present]] = basis[is_present].float()
    is_known = torch.zeros(inputs.num_nodes, 1, dtype=torch.bool, device=inputs.device)
    is_known[node_index[is_present]] = True
    for _ in range(MAX_EXTENSION_HOPS):
        known_weight = _multiply_adjacency(inputs, is_known.float())
        is_reached = ~is_known & (known_weight > 0)
        if not is_reached.any():
            break
        extended = torch.where(is_reached, _multiply_adjacency(inputs, extended) / known_weight, extended)
        is_known |= is_reached
    return extended


def embed_nodes(inputs: GraphInputs, basis: Tensor) -> Tensor:
    """Return ``A B`` for a ``basis`` with a row for each node of ``inputs``, shape ``[num_nodes, num_components]``."""
    return _multiply_adjacency(inputs, basis.float())


def normalize_embeddings(embeddings: Tensor) -> Tensor:
    """Concatenate the L2-normalized leading columns at each resolution, and all columns, to rows of norm 1 or 0."""
    widths = [width for width in RESOLUTIONS if width < embeddings.size(1)] + [embeddings.size(1)]
    return torch.cat([normalize(embeddings[:, :width]) for width in widths], dim=1) / len(widths) ** 0.5
