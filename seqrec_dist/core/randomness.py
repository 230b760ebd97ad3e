"""Random numbers that are a function of what they are for, not of who draws them or in what order."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def derive_seed(*purpose: int | str) -> int:
    """A 63-bit seed for one purpose, such as `derive_seed(run_seed, "negatives", epoch)`."""
    digest = hashlib.blake2b("/".join(map(str, purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def bits(stream: ArrayLike, counter: ArrayLike) -> NDArray[np.uint64]:
    """Output number `counter` of the SplitMix64 generator seeded with `stream`. Both broadcast.

    An output can seed another stream: `bits(bits(seed, user), position)`.
    """
    x = np.atleast_1d(counter).astype(np.uint64)
    x += np.uint64(1)
    x *= _GOLDEN_RATIO
    x = x + np.asarray(stream, dtype=np.uint64)
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def below(limit: ArrayLike, stream: ArrayLike, counter: ArrayLike) -> NDArray[np.int64]:
    """Uniform integers in [0, limit), keyed like `bits`."""
    return (bits(stream, counter) % np.asarray(limit, dtype=np.uint64)).view(np.int64)
