"""Opens a Parquet file that this project wrote, and names it if it is damaged."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from seqrec_dist.core.storage import Location
from seqrec_dist.errors import UserError


@contextmanager
def open_parquet(file: Location) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream, pre_buffer=not file.is_local, page_checksum_verification=True)
    except (pa.ArrowInvalid, OSError) as error:
        if isinstance(error, OSError) and not file.is_local:
            raise  # may be the network, which deserves a retry
        raise UserError(f"{file} is damaged or missing ({str(error).strip()}). Restore or make it again.") from error
