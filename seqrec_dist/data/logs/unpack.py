"""Rewrites what DuckDB cannot read, or not in parallel: archives, workbooks, odd text, Python literals, NumPy blobs."""

import ast
import io
import json
import lzma
import re
import shutil
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.data.logs.workbooks import is_workbook, sheet_as_csv
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError

_COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": None, ".zip": None}
# Left free, a detector takes French for Mac Central European.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_BLOCK, _SAMPLE = 1 << 24, 1 << 16
# The words in the names of a user's own splits. Each group is one split, in the order of their events.
SPLIT_WORDS = r"(?<![a-z])(?:(train(?:ing)?)|(val(?:id(?:ation)?)?|dev)|(test(?:ing)?|holdout))(?:set|data)?(?![a-z])"
_SPACES_ONLY = re.compile(rb"\n[ \t]+(?=\n|\Z)")


def is_parquet(file: Path) -> bool:
    return _start(file).startswith(b"PAR1")


def _start(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(256).removeprefix(b"\xef\xbb\xbf").lstrip()


def is_json(file: Path) -> bool:
    """Whether a file is JSON Lines, or one array of objects."""
    return bool(re.match(rb'(\[\s*)?\{\s*["}]', _start(file)))


def unpack(
    root: Path, files: list[Path], scratch: Path, settings: DataSettings, member: str = ""
) -> tuple[Path, list[Path]]:
    """The same tree of files, all readable and none empty, under `scratch`. Plain ones are linked, not copied.

    Files that are named for a split come in the order train, valid, test.
    """
    ready = []
    for file in sorted(files, key=lambda file: _split_of(file.relative_to(root))):
        place = scratch / file.relative_to(root)
        place.parent.mkdir(parents=True, exist_ok=True)
        try:
            plain = _decompressed(file, place, member)
            if is_parquet(plain):
                plain = _arrays_as_lists(plain)
            else:
                plain = _as_plain_text(sheet_as_csv(plain, settings) if is_workbook(plain) else plain)
                plain = _literals_as_json(plain) if _start(plain).startswith((b"{'", b"{u'")) else plain
        except UnicodeError as error:
            raise UserError(f"{file.name} is not all in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.") from error
        except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException) as error:
            raise UserError(f"Cannot read {file.name}: {error}") from error
        if _is_unclosed_array(plain):
            raise UserError(f"{file.name} is cut short: its JSON array does not end with ]. Copy or export it again.")
        if plain.stat().st_size:
            ready.append(plain)
    if not ready:
        raise UserError(f"{files[0].name} is empty.")
    return scratch, ready


def _split_of(path: Path) -> int:
    """0 for a file of training events or any other, 1 for validation and 2 for test, by the last such word."""
    words = list(re.finditer(SPLIT_WORDS, str(path).lower()))
    return (words[-1].lastindex or 1) - 1 if words else 0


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


def _as_plain_text(file: Path) -> Path:
    """The file in UTF-8, with lines that DuckDB can read: it stops at a line of spaces, and at mixed line ends."""
    encoding, odd_lines = None, False
    with file.open("rb") as stream:
        while not (encoding and odd_lines) and (block := b"\n" + stream.read(_BLOCK) + stream.readline())[1:2]:
            odd_lines = odd_lines or b"\r" in block or bool(_SPACES_ONLY.search(block))
            if not encoding and (b"\0" in block[:_SAMPLE] or not block.isascii()):
                encoding = _encoding_of(block[1:])
    if not odd_lines and (encoding or "utf-8").startswith("utf-8"):
        return file
    draft = file.with_name(f".{file.name}")
    with file.open(encoding=encoding or "utf-8") as lines, draft.open("xb") as out:
        while text := lines.read(_BLOCK) + lines.readline():
            out.write(_SPACES_ONLY.sub(b"\n", b"\n" + text.encode())[1:])
    return draft.replace(file)  # which is a link or a copy, never the user's own file


def _encoding_of(block: bytes) -> str:
    """The encoding of some lines, from the first on that is not plain ASCII."""
    import chardet  # imported here, so that ASCII does not wait for it

    odd = re.search(rb"[\0\x80-\xff]", block)
    lines = block[block.rfind(b"\n", 0, odd.start() if odd else 0) + 1 :]
    return (chardet.detect(lines, max_bytes=_SAMPLE, include_encodings=_ENCODINGS)["encoding"] or "utf-8").lower()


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
