from html.parser import HTMLParser

import pandas as pd
import pytest
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

import seqrec_dist
from tests.support import TINY, history_of, metrics_of


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(file.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_page_has_the_metrics_and_charts_and_needs_no_other_file(trained):
    page, metrics = Page(trained / "dt4sr/report.html"), metrics_of(trained / "dt4sr")
    for values in (metrics["test"], metrics["baselines"]["markov"]):
        assert f"{values['sampled100']['ndcg@5']:.4f}" in page.text
    assert page.tags.count("svg") == 5
    assert not page.attributes & {"src", "href"}


@pytest.mark.parametrize("split", ["leave_one_out", "none"])
def test_the_users_text_stays_text(tmp_path, split):
    column, run = "<script>alert(1)</script>", tmp_path / '"><img src=x>'
    log = pd.DataFrame({"user": [1] * 5, column: list("abcde")})
    seqrec_dist.fit(log, *TINY, item=column, split=split, epochs=1, dir=run)
    page = Page(run / "report.html")
    assert not {"script", "img"} & set(page.tags)
    assert column in page.text


def test_event_files_hold_each_epoch_framed_as_tensorboardx_frames_it(trained, tmp_path):
    files, history = sorted((trained / "sasrec/tensorboard").iterdir()), history_of(trained / "sasrec")
    for file, record in zip(files, history, strict=True):
        event = Event.FromString(file.read_bytes()[12:-4])
        scalars = {value.tag: value.simple_value for value in event.summary.value}
        assert (event.step, scalars["train/loss"]) == (record["step"], pytest.approx(record["loss"]))
    writer = RecordWriter(str(tmp_path / "events"))
    writer.write(event.SerializeToString())
    writer.close()
    assert file.read_bytes() == (tmp_path / "events").read_bytes()
