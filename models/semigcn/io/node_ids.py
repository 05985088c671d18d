"""Compare node ids that different inputs spell differently."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .values import find_indices, is_integral_float_array

# The exponent must have a sign, so that a hexadecimal id such as "1e10" does not match.
_EXPONENT_PATTERN = r"^-?\d(\.\d+)?[eE]\+\d\d?$"
NUM_INTEGER_SAMPLE_IDS = 100


def is_integer_typed(values: pa.Array) -> bool:
    """Return whether ``values`` has an integer type, or has the floats to which pandas converts integers."""
    return pa.types.is_integer(values.type) or is_integral_float_array(values)


def are_integer_strings(ids: pa.Array) -> bool:
    """Return whether every id is the decimal string of an int64, so that a conversion loses nothing.

    >>> are_integer_strings(pa.array(["7", "-1"])), are_integer_strings(pa.array(["007"]))
    (True, False)
    """
    try:
        ids[:NUM_INTEGER_SAMPLE_IDS].cast(pa.int64())  # a failing cast formats an error for every element
        return ids.cast(pa.int64()).cast(pa.string()).equals(ids)
    except pa.ArrowInvalid:
        return False


def unescape_formulas(strings: pa.Array) -> pa.Array:
    """Remove the apostrophe that :func:`~semigcn.reporting.csv_writer.encode_csv` writes before a formula prefix.

    >>> unescape_formulas(pa.array(["'@ann", "'tis"])).to_pylist()
    ['@ann', "'tis"]
    """
    return _transform_where(
        pc.starts_with(strings, "'"), strings, lambda subset: pc.replace_substring_regex(subset, r"^'([=+\-@])", r"\1")
    )


def _transform_where(mask: pa.Array, strings: pa.Array, transform: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply a slow ``transform`` to only those ``strings`` that ``mask`` selects."""
    if not mask.true_count:
        return strings
    return pc.replace_with_mask(strings, mask, transform(strings.filter(mask)))


def _format_exponents_as_integers(numbers: pa.Array) -> pa.Array:
    """Rewrite each string in scientific notation that denotes an integer, as R and ``numpy.savetxt`` write them."""
    floats = numbers.cast(pa.float64())
    is_integer = pc.and_(pc.equal(pc.floor(floats), floats), pc.less(pc.abs(floats), 2.0**53))
    return pc.if_else(is_integer, pc.if_else(is_integer, floats, 0).cast(pa.int64()).cast(pa.string()), numbers)


def _format_floats_as_integers(ids: pa.Array) -> pa.Array:
    """Rewrite ``7.0`` and ``7e+00`` as ``7``, unless other ids have a fraction, as the codes 250.0 and 250.1 do."""
    ids = _transform_where(pc.match_substring_regex(ids, _EXPONENT_PATTERN), ids, _format_exponents_as_integers)
    is_integral = pc.match_substring_regex(ids, r"^-?\d+\.0+$")
    if is_integral.true_count and pc.match_substring_regex(ids, r"^-?\d+\.\d*[1-9]").true_count:
        return ids
    return _transform_where(is_integral, ids, lambda subset: pc.utf8_rtrim(pc.utf8_rtrim(subset, "0"), "."))


def _decompose_unicode(ids: pa.Array, form: str) -> pa.Array:
    """Convert ids to the Unicode form NFD or NFKD, without zero-width spaces and byte order marks at their ends."""
    is_non_ascii = pc.invert(pc.string_is_ascii(ids))
    return _transform_where(
        is_non_ascii, ids, lambda subset: pc.utf8_trim(pc.utf8_normalize(subset, form), "\u200b\ufeff")
    )


def normalize_notation(ids: pa.Array) -> pa.Array:
    """Remove the differences that software introduces: float notation, Unicode form, whitespace and CSV escapes.

    >>> normalize_notation(pa.array(["7.0", "1e+05", " Ann", "'@ann", "007"])).to_pylist()
    ['7', '100000', 'Ann', '@ann', '007']
    """
    ids = unescape_formulas(pc.utf8_trim_whitespace(_decompose_unicode(ids, "NFD")))
    may_be_float = pc.less(ids, ":")  # the character after the digits
    return _transform_where(may_be_float, ids, _format_floats_as_integers)


def fold_case_and_padding(ids: pa.Array) -> pa.Array:
    """Remove the differences that may or may not distinguish two nodes: case and leading zeros.

    >>> fold_case_and_padding(pa.array(["007", "N007", "000", "100", "1.05"])).to_pylist()
    ['7', 'n7', '0', '100', '1.05']
    """
    ids = pc.utf8_lower(_decompose_unicode(ids, "NFKD"))
    is_padded = pc.match_substring_regex(ids, r"^\D*0\d+$")
    return _transform_where(
        is_padded, ids, lambda subset: pc.replace_substring_regex(subset, r"^(\D*)0+(\d+)$", r"\1\2")
    )


def normalize_ids(ids: pa.Array) -> pa.Array:
    """Return a string for each non-null id that is the same for all of the id's spellings."""
    if are_integer_strings(ids):
        return ids
    return fold_case_and_padding(normalize_notation(ids))


def parse_integer_ids(ids: pa.Array) -> np.ndarray | None:
    """Return the int64 that each of the distinct ``ids`` spells, or ``None`` unless they are distinct integers."""
    if not are_integer_strings(ids):
        if not are_integer_strings(normalize_ids(ids[:NUM_INTEGER_SAMPLE_IDS])):
            return None
        ids = normalize_ids(ids)
        if not are_integer_strings(ids) or len(ids.unique()) < len(ids):
            return None
    return ids.cast(pa.int64()).to_numpy()


def select_sampled_ids(samples: Iterable[pa.Array], node_ids: pa.Array) -> pa.Array:
    """Return the ``node_ids`` that occur in one of ``samples``, without building a hash table of all of them."""
    return node_ids.filter(pc.is_in(node_ids, pa.concat_arrays(list(samples))))


def count_known_ids(samples: Mapping[str, pa.Array], node_ids: pa.Array) -> dict[str, int]:
    """Count, for each named sample of strings, its elements that are among ``node_ids``."""
    sampled_ids = select_sampled_ids(samples.values(), node_ids)
    return {name: pc.is_in(sample, sampled_ids).true_count for name, sample in samples.items()}


def group_equal_keys(keys: pa.Array, other_keys: pa.Array) -> tuple[np.ndarray, np.ndarray, int]:
    """Number the distinct strings of two arrays. Return the number of each element of both, and their count."""
    encoded = pa.concat_arrays([keys, other_keys]).dictionary_encode()
    groups, other_groups = np.split(encoded.indices.to_numpy(), [len(keys)])
    return groups, other_groups, len(encoded.dictionary)


def _match_remaining_ids(keys: pa.Array, reference_keys: pa.Array, indices: np.ndarray) -> tuple[np.ndarray, int]:
    """Pair the ids with ``indices`` of -1 with the reference id of the same key, where no other id has that key.

    Returns:
        The reference index of each newly paired id, or else -1; and the number of keys that several ids of one input
        have, which is evidence that the input distinguishes such spellings.
    """
    groups, reference_groups, num_groups = group_equal_keys(keys, reference_keys)
    counts = np.bincount(groups, minlength=num_groups)
    reference_counts = np.bincount(reference_groups, minlength=num_groups)
    reference_by_group = np.full(num_groups, -1)
    reference_by_group[reference_groups] = np.arange(len(reference_groups))
    is_paired = ((counts == 1) & (reference_counts == 1))[groups] & (indices < 0)
    return np.where(is_paired, reference_by_group[groups], -1), int(((counts > 1) | (reference_counts > 1)).sum())


def match_ids(ids: pa.Array, reference_ids: pa.Array) -> np.ndarray:
    """Return the index of each id in ``reference_ids``, or -1. Both arrays must have distinct, non-null elements.

    An id without an exact match is paired with the reference id that differs only in spelling, provided that neither
    array has a second spelling of it.

    >>> match_ids(pa.array(["7.0", "ANN", "b", "B"]), pa.array(["b", "Ann", "007"])).tolist()
    [2, 1, 0, -1]
    """
    indices = find_indices(ids, reference_ids)
    keys = ids
    reference_keys = reference_ids
    for normalize in (normalize_notation, fold_case_and_padding):
        if np.count_nonzero(indices >= 0) == min(len(ids), len(reference_ids)):
            break
        if are_integer_strings(keys) and are_integer_strings(reference_keys):
            break
        previous_keys = keys
        previous_reference_keys = reference_keys
        keys = normalize(keys)
        reference_keys = normalize(reference_keys)
        if keys.equals(previous_keys) and reference_keys.equals(previous_reference_keys):
            continue
        new_indices, num_distinguished = _match_remaining_ids(keys, reference_keys, indices)
        if np.count_nonzero(new_indices >= 0) > num_distinguished:
            indices = np.maximum(indices, new_indices)
    return indices
