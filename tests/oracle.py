"""The formula of every layer on dense float64 matrices. Nothing here comes from the package or from PyG."""

import torch


def to_dense_adjacency(edge_index, edge_weight, num_nodes):
    """Return ``A[target, source]``, in which the weights of duplicate edges are summed."""
    weight = torch.ones(edge_index.size(1)) if edge_weight is None else edge_weight.flatten()
    zeros = torch.zeros(num_nodes, num_nodes, dtype=torch.float64)
    return zeros.index_put((edge_index[1].long(), edge_index[0].long()), weight.double(), accumulate=True)


def invert_degree(degree, power):
    """Return ``degree ** -power``, with the value 0 and a finite gradient where the degree is 0."""
    return torch.where(degree == 0, 0, torch.where(degree == 0, 1, degree) ** -power)


def normalize_symmetric(adjacency, degree=None):
    """Return ``D^-1/2 A D^-1/2``; ``degree`` defaults to the in-degrees."""
    scale = invert_degree(adjacency.sum(1) if degree is None else degree, 0.5)
    return scale[:, None] * adjacency * scale


def renormalize(adjacency, self_loop_weight=1.0):
    """Add a self-loop to each node that has none, and normalize symmetrically."""
    lacks_self_loop = adjacency.diagonal() == 0
    return normalize_symmetric(adjacency + torch.diag(self_loop_weight * lacks_self_loop.double()))


def apply_chebyshev_filter(adjacency, x, weights, normalization="sym", lambda_max=None, degree_dim=0):
    """Return ``Σ_k T_k(L̃) X weights[k]``.

    As in PyG, self-loops are ignored, degrees count outgoing edges, and λmax defaults to twice the largest entry.
    """
    identity = torch.eye(len(adjacency), dtype=torch.float64)
    adjacency = adjacency * (1 - identity)
    degree = adjacency.sum(degree_dim)
    laplacian = {
        None: torch.diag(degree) - adjacency,
        "sym": identity - normalize_symmetric(adjacency, degree),
        "rw": identity - adjacency * invert_degree(degree, 1).unsqueeze(degree_dim),
    }[normalization]
    if lambda_max is None:
        lambda_max = 2 * laplacian.max() if len(adjacency) else torch.tensor(2.0)
    scaled_laplacian = 2 * laplacian * invert_degree(torch.as_tensor(lambda_max, dtype=torch.float64), 1) - identity
    polynomials = [identity, scaled_laplacian]
    while len(polynomials) < len(weights):
        polynomials.append(2 * scaled_laplacian @ polynomials[-1] - polynomials[-2])
    return sum(polynomial @ x @ weight for polynomial, weight in zip(polynomials, weights, strict=False))


def apply_layer(class_name, parameters, adjacency, x):
    """Return the output of the layer of class ``class_name``, from a dictionary of its named parameters."""
    theta = {name.removesuffix(".weight"): value.double().T for name, value in parameters.items() if value.dim() == 2}
    identity = torch.eye(len(adjacency), dtype=torch.float64)
    x = x.double()
    match class_name:
        case "GCNConv":
            out = renormalize(adjacency) @ x @ theta["lin"]
        case "ChebConv":
            out = apply_chebyshev_filter(adjacency, x, list(theta.values()))
        case "FirstOrderConv":
            out = x @ theta["lin_root"] + normalize_symmetric(adjacency) @ x @ theta["lin"]
        case "SingleParameterConv":
            out = (identity + normalize_symmetric(adjacency)) @ x @ theta["lin"]
        case "FirstOrderTermConv":
            out = normalize_symmetric(adjacency) @ x @ theta["lin"]
        case "MLPConv":
            out = x @ theta["lin"]
        case "PowerMeanConv":  # with hops=3
            out = sum(renormalize(adjacency).matrix_power(k) for k in range(4)) / 4 @ x @ theta["lin"]
        case "LearnedLoopConv":
            out = normalize_symmetric(adjacency + parameters["log_loop_weight"].exp() * identity) @ x @ theta["lin"]
        case _:
            raise ValueError(f"the oracle has no formula for {class_name}")
    return out + parameters["bias"] if "bias" in parameters else out


def apply_network(model, adjacency, x, masks=None):
    """Return the logits of a ``GCN``; ``masks`` holds the scaled dropout mask of each layer's input."""
    for layer_index, conv in enumerate(model.convs):
        layer_input = x * masks[layer_index] if masks else x
        out = apply_layer(type(conv).__name__, dict(conv.named_parameters()), adjacency, layer_input)
        if layer_index < len(model.convs) - 1:
            out = out.relu()
            if model.residual and layer_index > 0:
                out = out + x
        x = out
    return x


def assert_same_gradients(actual, expected, inputs, **tolerance):
    """Compare two outputs, and their gradients with respect to ``inputs`` for one random output gradient."""
    torch.testing.assert_close(actual, expected.to(actual.dtype), **tolerance)
    grad_out = torch.randn_like(expected)
    actual_grads = torch.autograd.grad(actual, inputs, grad_out.to(actual.dtype), materialize_grads=True)
    expected_grads = torch.autograd.grad(expected, inputs, grad_out, materialize_grads=True)
    torch.testing.assert_close(actual_grads, expected_grads, **tolerance)
