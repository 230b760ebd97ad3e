"""Rewrites what DuckDB cannot read, or not in parallel: compressed files, odd lines, Python literals, NumPy blobs."""

import ast
import io
import json
import lzma
import re
import shutil
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.errors import UserError

_COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": None, ".zip": None}
_SPACES_ONLY = re.compile(rb"\n[ \t]+(?=\n|\Z)")


def is_parquet(file: Path) -> bool:
    return _start(file).startswith(b"PAR1")


def _start(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(256).removeprefix(b"\xef\xbb\xbf").lstrip()


def is_json(file: Path) -> bool:
    """Whether a file is JSON Lines, or one array of objects."""
    return bool(re.match(rb'(\[\s*)?\{\s*["}]', _start(file)))


def unpack(root: Path, files: list[Path], scratch: Path, member: str = "") -> tuple[Path, list[Path]]:
    """The same tree of files, all readable and none empty, under `scratch`. Plain ones are linked, not copied."""
    ready = []
    for file in files:
        place = scratch / file.relative_to(root)
        place.parent.mkdir(parents=True, exist_ok=True)
        try:
            plain = _decompressed(file, place, member)
            if _start(plain).startswith((b"{'", b"{u'")):
                plain = _literals_as_json(plain)
            elif is_parquet(plain):
                plain = _arrays_as_lists(plain)
            else:
                plain = _with_plain_lines(plain)
        except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
            raise UserError(f"Cannot read {file.name}: {error}") from error
        if _is_unclosed_array(plain):
            raise UserError(f"{file.name} is cut short: its JSON array does not end with ]. Copy or export it again.")
        if plain.stat().st_size:
            ready.append(plain)
    if not ready:
        raise UserError(f"{files[0].name} is empty.")
    return scratch, ready


def _is_unclosed_array(file: Path) -> bool:
    """Whether a JSON array lacks its end. If it stops between two records, DuckDB reads it without a word."""
    if not (is_json(file) and _start(file).startswith(b"[")):
        return False
    with file.open("rb") as stream:
        stream.seek(max(file.stat().st_size - 4096, 0))
        return not stream.read().rstrip().endswith(b"]")


def _decompressed(file: Path, place: Path, member: str) -> Path:
    suffix = file.suffix.lower()
    # Spark names its files part-0.gz.parquet, and some people theirs log.parquet.gz, for what is compressed inside.
    if suffix not in _COMPRESSED or is_parquet(file):
        place.symlink_to(file)
        return place
    place = place.with_suffix(".unpacked") if place.with_suffix("").exists() else place.with_suffix("")
    with _open(file, suffix, member) as source, place.open("xb") as target:
        shutil.copyfileobj(source, target, 1 << 20)
    return place


def _open(file: Path, suffix: str, member: str) -> IO[bytes]:
    if suffix == ".xz":
        return lzma.open(file)
    if suffix != ".zip":
        return pa.input_stream(file, compression=_COMPRESSED[suffix])
    with zipfile.ZipFile(file) as archive:
        names = [n for n in archive.namelist() if n.endswith(member) and not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise UserError(
                f"{file.name} holds {len(names)} files ({', '.join(names[:8])}). Unzip it and name the log."
            )
        return archive.open(names[0])


def _with_plain_lines(file: Path) -> Path:
    """The file, with lines that DuckDB can read.

    DuckDB stops at a line of spaces, and at a file that mixes line endings.
    """

    def blocks() -> Iterator[bytes]:
        with file.open("rb") as stream:
            while block := stream.read(1 << 24):
                yield b"\n" + block + stream.readline()

    if not any(b"\r" in block or _SPACES_ONLY.search(block) for block in blocks()):
        return file
    with (draft := file.with_name(f".{file.name}")).open("xb") as out:
        for block in blocks():
            out.write(_SPACES_ONLY.sub(b"\n", block.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))[1:])
    return draft.replace(file)  # which is a link or a copy, never the user's own file


def _literals_as_json(file: Path) -> Path:
    """A file of Python literals as JSON Lines.

    One Python dict per line, as in Steam's reviews. `literal_eval` runs no code.
    """
    target = file.with_name(f"{file.name}.jsonl")
    # Python 2 wrote lone surrogates into texts, and UTF-8 has no place for them.
    with (
        file.open("rb") as lines,
        target.open("x", encoding="utf-8", errors="replace") as out,
        warnings.catch_warnings(action="ignore"),
    ):
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    record = ast.literal_eval(line.decode("utf-8-sig").strip())
                    out.write(json.dumps(record, ensure_ascii=False) + "\n")
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
                raise UserError(f"Line {number:,} of {file.name} is not a plain Python literal.") from error
    return target


def _arrays_as_lists(file: Path) -> Path:
    """A Parquet file with its encoded arrays as lists.

    Petastorm's codecs store an array as the bytes of a .npy or .npz file.
    """
    source = pq.ParquetFile(file)
    binary = [field.name for field in source.schema_arrow if field.type == pa.binary()]
    first = next(source.iter_batches(1, columns=binary), None) if binary else None
    encoded = [n for n in binary if first and (first[n][0].as_py() or b"").startswith((b"\x93NUMPY", b"PK\x03\x04"))]
    if not encoded:
        return file
    table = source.read()
    for name in encoded:
        lists = pa.array([blob and _decoded(blob) for blob in table[name].to_pylist()])
        table = table.set_column(table.schema.get_field_index(name), name, lists)
    pq.write_table(table, target := file.with_name(f"{file.name}.lists"))
    return target


def _decoded(blob: bytes) -> Any:
    try:
        array = np.load(io.BytesIO(blob), allow_pickle=False)
        return (array if isinstance(array, np.ndarray) else array["arr"]).ravel()
    except (ValueError, KeyError):
        return None
