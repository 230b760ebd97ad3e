"""The format of a file of lists, by its name. The driver asks before any work, so this needs no torch."""

from pathlib import PurePosixPath

from seqrec_dist.errors import UserError

_TEXT = {".csv": "csv", ".tsv": "tsv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_COMPRESSED = (".gz", ".zst")
# Parquet under one of these names would be taken for something else.
_NOT_WRITTEN = (".arrow", ".avro", ".bz2", ".feather", ".html", ".lz4", ".orc", ".txt", ".xls", ".xlsx", ".xz", ".zip")


def output_format(name: str) -> str:
    """One of csv, tsv, json and jsonl for those endings, also before `.gz` or `.zst`, and else parquet."""
    file = PurePosixPath(name.lower())
    ending = (file.with_suffix("") if file.suffix in _COMPRESSED else file).suffix
    if ending in _NOT_WRITTEN:
        raise UserError(f"recommend does not write {ending} files. End out in .parquet, .csv, .tsv, .jsonl or .json.")
    return _TEXT.get(ending, "parquet")
