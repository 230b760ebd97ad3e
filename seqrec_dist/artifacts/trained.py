"""`trained.parquet`: the digests of all events that a model has trained on, those of its warm starts included."""

import base64
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.core.storage import Location
from seqrec_dist.data.dataset import Dataset, KnownTargets
from seqrec_dist.data.digests import Digests, training_digests
from seqrec_dist.data.logs import sql
from seqrec_dist.data.parquet import open_parquet
from seqrec_dist.errors import UserError

FORMAT_VERSION = 1
# Times in nanoseconds that lie before and after all others.
NEVER, ALWAYS = -(2**63), 2**63 - 1
_SCHEMA = pa.schema([("pair", pa.uint64()), ("mark", pa.uint32())])
_METADATA = b"seqrec_dist"
_ROWS = 1 << 20


@dataclass(frozen=True)
class Trained:
    """What a model has trained on: the events that `file` lists, and the training events of `datasets`.

    until: the time of its last event, or ALWAYS if some have no times.
    unlisted_until: it has also trained on events up to this time that are not listed, as a model of version 1 has.
    fingerprint, source, user: those of its own dataset, the last as `data.user` was given.
    known: the held-out targets of its own dataset that a warm start had trained on.
    """

    until: int = NEVER
    unlisted_until: int = NEVER
    fingerprint: str | None = None
    source: str | None = None
    user: str | None = None
    known: KnownTargets = field(default_factory=dict)
    file: Location | None = None
    datasets: tuple[Dataset, ...] = ()

    @classmethod
    def unlisted(cls, fingerprint: str, train_until: int | None) -> Self:
        """For a model of which only its dataset's fingerprint and the time of its last event are known."""
        until = ALWAYS if train_until is None else train_until
        return cls(until, until, fingerprint)

    def followed_by(self, dataset: Dataset, known: KnownTargets) -> Self:
        """The same model after it has trained on `dataset`, of which it had trained on the `known` targets before."""
        manifest = dataset.manifest
        return replace(
            self,
            until=ALWAYS if manifest.train_until is None else max(self.until, manifest.train_until),
            fingerprint=manifest.fingerprint,
            source=manifest.source,
            user=manifest.settings["user"],
            known=known,
            datasets=(*self.datasets, dataset),
        )

    def digests(self) -> Iterator[Digests]:
        """The listed events, some at a time. One may come more than once."""
        if self.file:
            with open_parquet(self.file) as file:
                for rows in file.iter_batches(_ROWS):
                    yield Digests(rows["pair"].to_numpy(), rows["mark"].to_numpy())
        for dataset in self.datasets:
            yield from training_digests(dataset)

    @classmethod
    def open(cls, file: Location) -> Self:
        with open_parquet(file) as parquet:
            metadata = parquet.schema_arrow.metadata or {}
        try:
            facts = json.loads(metadata[_METADATA])
            if facts.pop("format_version") > FORMAT_VERSION:
                raise UserError(f"{file} was written by a later release. Upgrade seqrec_dist.")
            facts["known"] = {split: _unpacked(text) for split, text in facts["known"].items()}
            return cls(**facts, file=file)
        except (KeyError, TypeError, ValueError, zlib.error) as error:
            raise UserError(f"{file} is damaged ({error!r}).") from error

    def write(self, target: Location) -> None:
        """Lists each event once, so that a chain of warm starts on a growing log takes no more room than the log."""
        facts = {name: value for name, value in vars(self).items() if name not in ("file", "datasets")}
        facts["known"] = {split: _packed(known) for split, known in self.known.items()}
        schema = _SCHEMA.with_metadata({_METADATA: json.dumps({"format_version": FORMAT_VERSION} | facts)})
        with TemporaryDirectory(prefix="seqrec-") as scratch:
            draft = Path(scratch, "all.parquet")
            _write(draft, schema, (pa.record_batch([some.pairs, some.marks], _SCHEMA) for some in self.digests()))
            if bool(self.file) + len(self.datasets) > 1:
                with sql.connect(Path(scratch)) as db:
                    rows = db.sql(f"SELECT DISTINCT pair, mark FROM read_parquet({sql.paths([draft])})")
                    draft = Path(scratch, "distinct.parquet")
                    _write(draft, schema, rows.to_arrow_reader(_ROWS))
            Location.parse(draft).copy_to(target)


def _write(file: Path, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
    options = {"compression": None, "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with pq.ParquetWriter(file, schema, **options) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _packed(flags: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(flags.tobytes())).decode()


def _unpacked(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), bool)
