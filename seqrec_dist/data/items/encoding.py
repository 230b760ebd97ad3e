"""Turns an item's columns into one unit vector: a random projection of their words' TF-IDF, and of any given vectors.

A word's direction depends on its text alone. So catalogs of different days share one space, and no model is fitted.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqrec_dist.core import randomness
from seqrec_dist.core.id_text import WITH_DECIMALS
from seqrec_dist.core.ragged import Ints
from seqrec_dist.data.ids import NUMBER
from seqrec_dist.data.items.kinds import Kind, as_text, is_list
from seqrec_dist.data.logs.columns import plain_name
from seqrec_dist.errors import UserError

Hashes = NDArray[np.uint64]
_ROWS = 1 << 15
# A word adds to this many of a vector's entries.
_ENTRIES = 8
_BINS = 10
# Scripts without spaces. Their words are single characters and pairs of them.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
_METADATA = b"seqrec_dist"


@dataclass(frozen=True)
class ContentEncoder:
    """What was learned of a catalog.

    words, weights: the sorted hashes of the words that several items have, and their inverse document frequencies.
    numbers: for a column of numbers the edges of its bins, and for one of vectors their mean.
    """

    kinds: dict[str, Kind]
    width: int
    numbers: dict[str, list[float]]
    words: Hashes
    weights: NDArray[np.float32]

    @classmethod
    def fit(cls, table: pa.Table, kinds: dict[str, Kind], width: int) -> Self:
        numbers = {}
        for name, kind in kinds.items():
            if kind == "number":
                values = _numbers(name, table[name].combine_chunks())
                edges = np.quantile(values[~np.isnan(values)], np.arange(1, _BINS) / _BINS, method="lower")
                numbers[name] = np.unique(edges).tolist()
            elif kind == "vector":
                parts = [_vectors(name, rows[name].combine_chunks())[1] for rows in _chunks(table)]
                _refuse_unequal(name, np.array([part.shape[1] for part in parts if len(part)]))
                numbers[name] = np.concatenate([part for part in parts if len(part)]).mean(0).tolist()
        draft = cls(kinds, width, numbers, np.zeros(0, np.uint64), np.zeros(0, np.float32))
        words, counts = np.unique(
            np.concatenate([draft._words(rows)[1] for rows in _chunks(table)]), return_counts=True
        )
        return cls(kinds, width, numbers, words[counts > 1], np.log(len(table) / counts[counts > 1], dtype=np.float32))

    def encode(self, table: pa.Table) -> Iterator[NDArray[np.float16]]:
        """The rows' vectors, some at a time. One that has nothing to go by is 0."""
        for rows in _chunks(table):
            vectors = _unit(self._projected_words(rows))
            for name in (name for name, kind in self.kinds.items() if kind == "vector"):
                present, given = _vectors(name, rows[name].combine_chunks())
                if len(present):
                    _refuse_unequal(
                        name, np.array([given.shape[1], len(mean := np.array(self.numbers[name], np.float32))])
                    )
                    signs = randomness.below(2, _hashes([plain_name(name)]), np.arange(len(mean) * self.width)) * 2 - 1
                    vectors[present] += _unit((given - mean) @ signs.reshape(len(mean), -1).astype(np.float32))
            yield _unit(vectors).astype(np.float16)

    def _projected_words(self, rows: pa.Table) -> NDArray[np.float32]:
        items, words = self._words(rows)
        places = np.searchsorted(self.words, words)
        known = (places < len(self.words)) & (np.append(self.words, np.uint64(0))[places] == words)
        items, words, weights = items[known], words[known], self.weights[places[known]]
        draws = randomness.below(2 * self.width, words[:, None], np.arange(_ENTRIES))
        cells, signed = items[:, None] * self.width + draws // 2, weights[:, None] * (draws % 2 * 2 - 1)
        sums = np.bincount(cells.ravel(), signed.ravel(), len(rows) * self.width)
        return sums.reshape(len(rows), -1).astype(np.float32)

    def _words(self, rows: pa.Table) -> tuple[Ints, Hashes]:
        """Each row's distinct words and categories, as its number and their hashes."""
        found: list[tuple[Ints, Hashes]] = [(np.zeros(0, np.int64), np.zeros(0, np.uint64))]
        for name, kind in self.kinds.items():
            values = rows[name].combine_chunks()
            if kind == "number":
                numbers, edges = _numbers(name, values), np.array([-np.inf, *self.numbers[name]])
                values = pa.array(edges[np.searchsorted(edges, numbers, "right") - 1], mask=np.isnan(numbers))
            if kind != "vector":
                found += _of_text(values) if kind == "text" else [_of_categories(name, values, kind == "categories")]
        items, words = map(np.concatenate, zip(*found, strict=True))
        firsts = np.unique(randomness.bits(words, items), return_index=True)[1]
        return items[firsts], words[firsts]

    def as_table(self) -> pa.Table:
        facts = json.dumps({"kinds": self.kinds, "width": self.width, "numbers": self.numbers})
        return pa.table({"word": self.words, "weight": self.weights}, metadata={_METADATA: facts})

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        facts = json.loads(table.schema.metadata[_METADATA])
        return cls(**facts, words=table["word"].to_numpy(), weights=table["weight"].to_numpy())


def _chunks(table: pa.Table) -> Iterator[pa.Table]:
    return (table.slice(start, _ROWS) for start in range(0, len(table), _ROWS))


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-12)[:, None]


def _hashes(texts: list[str]) -> Hashes:
    return np.frombuffer(b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts), "<u8")


def _entries(values: pa.Array, rows: Ints | None = None) -> tuple[Ints, pa.Array]:
    """The values within any lists, and the row of each. `rows` are those of the `values`."""
    rows = np.arange(len(values)) if rows is None else rows
    if not is_list(values.type):
        return rows, values
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    return _entries(values.flatten(), np.repeat(rows, lengths))


def _coded(rows: Ints, texts: pa.Array) -> tuple[Ints, Ints, pa.Array]:
    """The rows of the texts that are not empty, and those as indices into the distinct ones."""
    kept = pc.not_equal(texts, "").fill_null(False).to_numpy(zero_copy_only=False)
    coded = pc.dictionary_encode(texts.filter(kept))
    return rows[kept], coded.indices.to_numpy(), coded.dictionary


def _of_text(values: pa.Array) -> list[tuple[Ints, Hashes]]:
    """A word is the same in every column of text."""
    rows, texts = _entries(values)
    spaced = pc.replace_substring_regex(as_text(texts), f"({_UNSPACED})", r" \1 ")
    rows, codes, distinct = _coded(*_entries(pc.split_pattern_regex(spaced, r"[^\p{L}\p{N}\p{M}]+"), rows))
    words, single = (
        _hashes(distinct.to_pylist())[codes],
        np.asarray(pc.match_substring_regex(distinct, _UNSPACED))[codes],
    )
    paired = np.flatnonzero(single[:-1] & single[1:] & (rows[:-1] == rows[1:]))
    return [(rows, words), (rows[paired], randomness.bits(words[paired], words[paired + 1]))]


def _of_categories(name: str, values: pa.Array, in_lists: bool) -> tuple[Ints, Hashes]:
    rows, texts = _entries(values)
    texts = as_text(texts)
    if in_lists and not is_list(values.type):
        listed = pc.if_else(pc.starts_with(texts, "["), pc.replace_substring(texts, ",", "|"), texts)
        rows, texts = _entries(pc.split_pattern(listed, "|"), rows)
    texts = pc.replace_substring_regex(pc.utf8_trim(texts, "[]'\" "), WITH_DECIMALS, r"\1")
    rows, codes, distinct = _coded(rows, texts)
    return rows, _hashes([f"{plain_name(name)}={text}" for text in distinct.to_pylist()])[codes]


def _numbers(name: str, values: pa.Array) -> NDArray[Any]:
    """The values as numbers, with NaN for missing ones."""
    if not pa.types.is_floating(values.type):
        values = as_text(values)
        if len(words := values.filter(pc.invert(pc.match_substring_regex(values, f"^{NUMBER}$")))):
            raise UserError(f"Column {name} of the items holds numbers, but also {words[0].as_py()!r:.80}. Mend it.")
    numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _vectors(name: str, values: pa.Array) -> tuple[Ints, NDArray[np.float32]]:
    """The rows that have a vector without a gap, and those vectors."""
    if not is_list(values.type):
        values = pc.split_pattern_regex(pc.utf8_trim(as_text(values), "[] "), r"[\s,;|]+")
    rows, entries = _entries(values)
    numbers = _numbers(name, entries).astype(np.float32)
    whole = ~np.isin(rows, rows[np.isnan(numbers)])
    present, lengths = np.unique(rows[whole], return_counts=True)
    _refuse_unequal(name, lengths)
    return present, numbers[whole].reshape(len(present), lengths.max(initial=0))


def _refuse_unequal(name: str, lengths: Ints) -> None:
    if len(np.unique(lengths)) > 1:
        raise UserError(
            f"Column {name} of the items has vectors of {lengths.min()} and of {lengths.max()} numbers. "
            "Make all with one model."
        )
