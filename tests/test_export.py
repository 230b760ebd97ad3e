import shutil

import faiss
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import seqrec_dist
from seqrec_dist.errors import UserError
from seqrec_dist.export import export


@pytest.mark.parametrize("name", ["sasrec", "dt4sr", "hstu"])
def test_onnxruntime_and_faiss_give_the_models_lists(trained, tmp_path, name):
    export(f"run.dir={trained / name}", f"out={tmp_path / 'first'}")
    folder = shutil.move(tmp_path / "first", tmp_path / "moved")
    ids, vectors = pd.Index(pd.read_parquet(folder / "items.parquet").item_id), np.load(folder / "item_vectors.npy")
    encoder, index = onnxruntime.InferenceSession(folder / "encoder.onnx"), faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)

    users = pd.read_csv(trained / "log.csv").groupby("user_id")
    everyone = users.item_id.agg(list).tolist(), users.timestamp.agg(list).tolist()
    for histories, times in (everyone, ([everyone[0][0][:1]], [[0]])):  # longer and shorter than max_len
        length, columns = max(map(len, histories)), {"items": map(ids.get_indexer, histories), "times": times}
        inputs = {
            i.name: np.array([[-1] * (length - len(row)) + list(row) for row in columns[i.name]])
            for i in encoder.get_inputs()
        }
        scores, found = index.search(encoder.run(None, inputs)[0], 10)
        rankings = seqrec_dist.load(trained / name).recommend(histories, k=len(ids), exclude_seen=False, times=times)
        for ranking, row, row_scores in zip(rankings, found, scores, strict=True):
            # Items may trade places only where their scores are equal to rounding.
            own_scores = [ranking.scores[ranking.index(item)] for item in ids[row]]
            np.testing.assert_allclose([own_scores, row_scores], [ranking.scores[:10]] * 2, atol=1e-4)
    assert b"seqrec_dist" not in (folder / "encoder.onnx").read_bytes(), "no path of this machine"


def test_other_files_are_not_overwritten(trained):
    with pytest.raises(UserError, match="not an export's"):
        export(f"run.dir={trained / 'sasrec'}", f"out={trained / 'dt4sr/model'}")
