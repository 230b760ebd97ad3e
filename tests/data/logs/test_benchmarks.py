"""Small made-up files in each publisher's format, from a server on loopback."""

import gzip
import json
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from seqrec_dist.errors import UserError
from seqrec_dist.prepare import prepare
from tests.support import histories_of

# Six users have the same five items on one day. User 7 has four of them and a rare one, and user 8 has one.
EVENTS = [(user, item, 2) for user in range(1, 7) for item in range(10, 15)]
EVENTS += [(7, item, 25 - item) for item in (10, 11, 12, 13, 15)] + [(8, 10, 1)]
ALL = {str(user): ["10", "11", "12", "13", "14"] for user in range(1, 7)} | {
    "7": ["15", "13", "12", "11", "10"],
    "8": ["10"],
}
# Filtering once leaves user 7 with four events, which a 5-core would not.
FILTERED = {user: [item for item in items if item != "15"] for user, items in ALL.items() if user != "8"}


def lines(template):
    return "".join(template(user, item, day) + "\n" for user, item, day in EVENTS)


def amazon(user, item, day):
    review = {"reviewerID": str(user), "asin": str(item), "helpful": [0, 0], "reviewText": 'a "b"', "overall": 5.0}
    return json.dumps(review | {"unixReviewTime": 1_300_000_000 + 86400 * day, "reviewTime": f"03 {day}, 2011"})


def steam(user, item, day):
    optional = "u'user_id': u'76561', u'hours': 0.1, " if item % 2 else ""
    text = r"""u"it's u'date': \ud83d caf\xe9\n" """
    return f"{{u'username': u'{user}', {optional}u'product_id': u'{item}', u'date': u'2017-12-{day:02d}', u'text': {text}, u'early_access': False}}"  # noqa: E501


@pytest.fixture
def served(tmp_path, monkeypatch):
    folder = tmp_path / "served"
    folder.mkdir()
    with zipfile.ZipFile(folder / "ml-1m.zip", "w") as archive:
        archive.writestr("ml-1m/movies.dat", "1::Title::Drama\n")
        archive.writestr("ml-1m/ratings.dat", lines(lambda u, i, day: f"{u}::{i}::4::{978_300_000 + day}"))
    with zipfile.ZipFile(folder / "ml-20m.zip", "w") as archive:
        archive.writestr("ml-20m/tags.csv", "userId,movieId,tag,timestamp\r\n")
        rows = "userId,movieId,rating,timestamp\n" + lines(lambda u, i, day: f"{u},{i},3.5,{1_112_486_000 + day}")
        archive.writestr("ml-20m/ratings.csv", rows.replace("\n", "\r\n"))
    for name, template in (("steam_reviews", steam), ("reviews_Beauty_5", amazon), ("reviews_Video_Games", amazon)):
        # On Steam, user 1 reviews an item again.
        again = steam(1, 10, 30) if template is steam else ""
        (folder / f"{name}.json.gz").write_bytes(gzip.compress((f"{again}\n" + lines(template)).encode()))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("SEQREC_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ml-1m", FILTERED),
        ("ml-20m", FILTERED),
        ("steam", FILTERED),
        ("amazon-games", FILTERED),
        ("amazon-beauty", ALL),
    ],
)
def test_a_benchmark_is_downloaded_once_filtered_as_in_the_papers_and_keeps_file_order(
    served, tmp_path, name, expected
):
    assert histories_of(prepare(f"data.path={name}", out=tmp_path / "first")) == expected
    for file in served.iterdir():
        file.unlink()
    assert histories_of(prepare(f"data.path={name}", out=tmp_path / "second")) == expected


def test_a_failed_or_damaged_download_is_named_and_not_cached(served, tmp_path):
    with pytest.raises(UserError, match=r"Cannot download .*reviews_Baby_5\.json\.gz.*404"):
        prepare("data.path=amazon-baby", out=tmp_path / "out")
    (served / "ml-1m.zip").write_text("<html>moved</html>")
    with pytest.raises(UserError, match=r"Cannot read ml-1m\.zip"):
        prepare("data.path=ml-1m", out=tmp_path / "out")
    assert list((tmp_path / "cache/seqrec_dist").iterdir()) == []


def test_a_mistyped_benchmark_gets_the_near_names(served, tmp_path):
    with pytest.raises(UserError, match="amazon-sports-and-outdoors"):
        prepare("data.path=amazon-sports", out=tmp_path / "out")
