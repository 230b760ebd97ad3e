"""Public benchmarks by name: downloaded from their publishers once, filtered as in the papers, and cached."""

import difflib
import http.client
import os
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from seqrec_dist.data.logs import sql
from seqrec_dist.data.logs.forms import Rows, in_any_quoting
from seqrec_dist.data.logs.unpack import unpack
from seqrec_dist.data.settings import DataSettings
from seqrec_dist.errors import UserError


@dataclass(frozen=True)
class Benchmark:
    """A public log and how to read it.

    `columns` selects the user, item and time. `member` is the file to read in an archive.

    `least` drops the events of users and items that have fewer in the published file. The SASRec paper does this once,
    which is not a k-core. With `first_only`, a user's later events with an item are dropped after that.
    """

    url: str
    columns: str
    least: int = 1
    member: str = ""
    first_only: bool = False


_GROUPLENS = "https://files.grouplens.org/datasets/movielens"
_AMAZON = "https://snap.stanford.edu/data/amazon/productGraph/categoryFiles"
_REVIEW = "reviewerID AS user, asin AS item, unixReviewTime AS time, overall AS rating"
_CATEGORIES = """
    Amazon_Instant_Video Apps_for_Android Automotive Baby Beauty Books CDs_and_Vinyl Cell_Phones_and_Accessories
    Clothing_Shoes_and_Jewelry Digital_Music Electronics Grocery_and_Gourmet_Food Health_and_Personal_Care
    Home_and_Kitchen Kindle_Store Movies_and_TV Musical_Instruments Office_Products Patio_Lawn_and_Garden Pet_Supplies
    Sports_and_Outdoors Tools_and_Home_Improvement Toys_and_Games Video_Games
"""
BENCHMARKS = {
    "ml-1m": Benchmark(f"{_GROUPLENS}/ml-1m.zip", "user, item, time, rating", 5, "ratings.dat"),
    "ml-20m": Benchmark(
        f"{_GROUPLENS}/ml-20m.zip", "userId AS user, movieId AS item, timestamp AS time, rating", 5, "ratings.csv"
    ),
    "steam": Benchmark(
        "https://cseweb.ucsd.edu/~wckang/steam_reviews.json.gz",
        "username AS user, product_id AS item, date AS time",
        5,
        first_only=True,
    ),
    "amazon-games": Benchmark(f"{_AMAZON}/reviews_Video_Games.json.gz", _REVIEW, 5),
    "amazon-beauty-sasrec": Benchmark(f"{_AMAZON}/reviews_Beauty.json.gz", _REVIEW, 5),
    "amazon-toys": Benchmark(f"{_AMAZON}/reviews_Toys_and_Games_5.json.gz", _REVIEW),
    **{
        "amazon-" + category.removeprefix("Amazon_").lower().replace("_", "-"): Benchmark(
            f"{_AMAZON}/reviews_{category}_5.json.gz", _REVIEW
        )
        for category in _CATEGORIES.split()
    },
}


def hint(path: str) -> str:
    close = [name for name in BENCHMARKS if name.startswith(path.lower())]
    close = close or difflib.get_close_matches(path.lower(), BENCHMARKS, cutoff=0.62)
    return f" Benchmarks with a name like it: {', '.join(close)}." if close else ""


def fetch(name: str, say: Callable[[str], None]) -> Path:
    """The benchmark's events as Parquet, in the published file's order."""
    benchmark = BENCHMARKS[name]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "seqrec_dist"
    if (target := cache / f"{name}{'-first' * benchmark.first_only}.parquet").exists():
        return target
    cache.mkdir(parents=True, exist_ok=True)
    file_name = benchmark.url.rpartition("/")[2]
    url = f"{mirror.rstrip('/')}/{file_name}" if (mirror := os.environ.get("SEQREC_MIRROR")) else benchmark.url
    with TemporaryDirectory(prefix=".download-", dir=cache) as folder, sql.connect(Path(folder)) as db:
        scratch = Path(folder)
        say(f"Downloading {url}; its publisher's terms of use apply")
        _download(url, scratch / file_name, say)
        say(f"Converting {file_name}")
        root, files = unpack(scratch, [scratch / file_name], scratch / "unpacked", DataSettings(), benchmark.member)

        def copy(rows: Rows) -> None:
            db.execute(f"COPY (SELECT {benchmark.columns} FROM ({rows.query})) TO {sql.text(scratch / 'all.parquet')}")

        in_any_quoting(db, url, root, files, DataSettings(), copy)
        rows = f"read_parquet({sql.paths([scratch / 'all.parquet'])})"
        frequent = (
            f"{c} IN (SELECT {c} FROM {rows} GROUP BY {c} HAVING count(*) >= {benchmark.least})"
            for c in ("user", "item")
        )
        first = "QUALIFY row_number() OVER (PARTITION BY user, item ORDER BY time, file_row_number) = 1"
        db.execute(f"""
            COPY (FROM {rows} WHERE {" AND ".join(frequent)} {first if benchmark.first_only else ""}
                ORDER BY file_row_number)
            TO {sql.text(scratch / "kept.parquet")}
        """)
        (scratch / "kept.parquet").replace(target)
    return target


def _download(url: str, file: Path, say: Callable[[str], None]) -> None:
    try:
        with urllib.request.urlopen(url, timeout=60) as response, file.open("wb") as stream:
            told = time.monotonic()
            while block := response.read(1 << 20):
                stream.write(block)
                if time.monotonic() - told > sql.PROGRESS_SECONDS:
                    told = time.monotonic()
                    say(f"  {stream.tell() / 1e6:,.0f} MB")
            if stream.tell() < int(response.headers.get("Content-Length", 0)):
                raise OSError("the connection ended early")
    except (OSError, http.client.HTTPException) as error:
        raise UserError(
            f"Cannot download {url}: {error}. Try again, or fetch the file elsewhere and set SEQREC_MIRROR to the "
            "address of its folder, such as file:///data."
        ) from error
