"""The records that the backends' attention operation takes and returns.

For each head, attention computes ``out[i] = Σ_j dropout(softmax_j score(i, j)) x[j]`` over the entries ``(i, j)`` of a
sparse matrix. The softmax, the dropout and the aggregation do not depend on the score function, which is a record of
its own. In the shapes, ``width`` is ``num_heads * num_channels``.
"""

from typing import Any, NamedTuple

from torch import Tensor

from .dropout import Dropout


class AdditiveScore(NamedTuple):
    """The score function of GAT: ``score(i, j) = LeakyReLU(alpha_dst[i] + alpha_src[j])``.

    Attributes:
        alpha_dst: Shape ``[num_dst, num_heads]``, in the accumulation dtype of the features.
        alpha_src: Shape ``[num_src, num_heads]``, in the same dtype.
        negative_slope: The slope of LeakyReLU for inputs that are not positive.
    """

    alpha_dst: Tensor
    alpha_src: Tensor
    negative_slope: float


class DynamicScore(NamedTuple):
    """The score function of GATv2: ``score(i, j) = att · LeakyReLU(x_dst[i] + x[j])``, for the source features ``x``.

    Attributes:
        x_dst: Shape ``[num_dst, width]``.
        att: Shape ``[1, num_heads, num_channels]``.
        negative_slope: The slope of LeakyReLU for inputs that are not positive.
    """

    x_dst: Tensor
    att: Tensor
    negative_slope: float


class DotProductScore(NamedTuple):
    """The score function of the Transformer: ``score(i, j) = query[i] · key[j] / sqrt(num_channels)``.

    Attributes:
        query: Shape ``[num_dst, width]``.
        key: Shape ``[num_src, width]``.
        num_heads: The number of heads.
    """

    query: Tensor
    key: Tensor
    num_heads: int


# Each record has a tensor with one row for each target node, a second tensor and a number.
Score = AdditiveScore | DynamicScore | DotProductScore


class VectorScore(NamedTuple):
    """An additive score whose terms are not computed yet: ``alpha_src`` is ``att_src · x`` in each head, and so on.

    Attributes:
        x_dst: The features that ``att_dst`` multiplies, shape ``[num_dst, width]``. They may be ``x`` itself.
        att_src: Shape ``[1, num_heads, num_channels]``.
        att_dst: The same shape.
        negative_slope: The slope of LeakyReLU for inputs that are not positive.
    """

    x_dst: Tensor
    att_src: Tensor
    att_dst: Tensor
    negative_slope: float


class EdgeFeatures(NamedTuple):
    """The features of the edges, and the weight that projects them: ``edge_attr @ weight.T``.

    An additive or dynamic score adds the projection to the input of LeakyReLU. A dot-product score adds it to the key
    and to the aggregated source features.

    Attributes:
        edge_attr: Shape ``[num_edges, edge_dim]``, in the order of the list that the matrix was built from.
        weight: Shape ``[num_heads, edge_dim]`` for an additive score, and otherwise ``[width, edge_dim]``.
    """

    edge_attr: Tensor
    weight: Tensor


class AttentionMask(NamedTuple):
    """An implicit dropout mask on the attention coefficients.

    Attributes:
        dropout: The probability and the generator state of a single run.
        dst_ids: The int32 node id of each row. ``None`` stands for the row indices.
        src_ids: The int32 node id of each column. It is ``None`` if and only if ``dst_ids`` is.
    """

    dropout: Dropout
    dst_ids: Tensor | None
    src_ids: Tensor | None


class AttentionInputs(NamedTuple):
    """The operands of attention, other than its sparse matrix.

    Attributes:
        score: The score function.
        x: The source features, shape ``[num_src, width]``.
        mask: The dropout on the attention coefficients.
    """

    score: AdditiveScore
    x: Tensor
    mask: AttentionMask | None


class AttentionGradients(NamedTuple):
    """The gradients with respect to the source features and to the two tensors of the score."""

    x: Tensor
    alpha_dst: Tensor
    alpha_src: Tensor


# What a backend's forward pass saves for its own backward pass. Each tensor has one row for each target node.
AttentionState = tuple[Tensor, ...]


def count_heads(score: Score) -> int:
    """Return the number of heads of a score function."""
    return score.num_heads if isinstance(score, DotProductScore) else score[1].shape[1]


def compute_attention_counter(dst_id: Any, src_id: Any, head: Any, num_heads: int) -> Any:
    """Return the int32 dropout counter of an attention coefficient, in torch, Numba and Triton.

    It is the counter of the entry ``(dst_id * num_heads + head, src_id * num_heads + head)`` of a sparse matrix. The
    multiplier is that of :func:`~semigcn.kernels.dropout.compute_rng_offsets`.
    """
    return (dst_id * num_heads + head) * -1640531535 + (src_id * num_heads + head)
