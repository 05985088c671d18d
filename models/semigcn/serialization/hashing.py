"""The salted hashes that stand for node ids, categories, words and edge types in a model. They must never change."""

import hashlib
from collections.abc import Buffer, Iterable

DIGEST_BYTES = 8
SALT_BYTES = 16


def derive_salt(buffers: Iterable[Buffer]) -> str:
    """Return a salt that differs between datasets but, unlike a random one, keeps a model file reproducible."""
    digest = hashlib.blake2b(digest_size=SALT_BYTES)
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()


def hash_strings(strings: Iterable[str], salt: str) -> bytes:
    """Return the concatenated BLAKE2b digests of ``strings``, of ``DIGEST_BYTES`` each."""
    salted_state = hashlib.blake2b(digest_size=DIGEST_BYTES, salt=bytes.fromhex(salt))
    digests = bytearray()
    for string in strings:
        state = salted_state.copy()
        state.update(string.encode())
        digests += state.digest()
    return bytes(digests)


def hash_names(names: Iterable[str], salt: str) -> list[str]:
    """Return the digest of each name as a hexadecimal string.

    >>> hash_names(["ann", "bob"], salt="00")
    ['8d3adf6abf23f3a5', '74f32b2bb966a492']
    """
    return hash_strings(names, salt).hex(" ", DIGEST_BYTES).split()
