"""Times RePlay's SASRec at its fastest: length-bucketed, on tensors already padded in memory, without Lightning.

Runs in RePlay's own environment. Arguments: an .npz of histories, and settings as JSON.
"""

import json
import sys
import time

import numpy as np
import torch
from replay.data import FeatureHint, FeatureType
from replay.data.nn import TensorFeatureInfo, TensorSchema
from replay.nn.lightning.postprocessor import SeenItemsFilter
from replay.nn.loss import BCESampled, CESampled
from replay.nn.sequential import SasRec
from replay.nn.sequential.length_bucket import LengthBucketedQueryEncoder
from stopwatch import epochs_within


def main() -> None:
    stored, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
    catalog, size = int(stored["catalog"]), settings.get("model", {"dim": 192, "max_len": 50})  # its defaults
    torch.set_num_threads(settings["threads"])
    sequences = np.split(stored["items"], stored["offsets"][1:-1])
    padded = torch.full((len(sequences), size["max_len"] + 1), catalog)
    for row, items in zip(padded, sequences, strict=True):
        recent = items[-len(row) :]
        row[-len(recent) :] = torch.from_numpy(recent)

    feature = TensorFeatureInfo(
        "item_id",
        FeatureType.CATEGORICAL,
        is_seq=True,
        feature_hint=FeatureHint.ITEM_ID,
        cardinality=catalog,
        padding_value=catalog,
        embedding_dim=size["dim"],
    )
    if settings["work"] == "learn":
        print(json.dumps(learn(SasRec.from_params(TensorSchema([feature])), padded, catalog, settings["seconds"])))
        return
    body = SasRec.from_params(
        TensorSchema([feature]), size["dim"], size["heads"], size["layers"], size["max_len"], size["dropout"]
    ).body
    body.encoder = LengthBucketedQueryEncoder(body.encoder, 32)
    loss, train = settings["loss"], settings["train"]
    model = SasRec(body, BCESampled() if loss["name"] == "bce" else CESampled())
    adam = torch.optim.Adam(model.parameters(), train["lr"], (train["beta1"], train["beta2"]), fused=True)
    if settings["work"] == "train":
        batches = torch.randperm(len(padded)).split(train["batch_size"])
        timed = batches[: settings["steps"]]
        step(model.train(), adam, padded[batches[0]], catalog, loss)  # makes Adam's state
        started = time.perf_counter()
        for users in timed:
            step(model, adam, padded[users], catalog, loss)
        seconds = (time.perf_counter() - started) * len(batches) / len(timed)
    else:
        started = time.perf_counter()
        top_ten(model.eval(), padded[:, 1:], catalog)
        seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "targets": int((padded[:, :-1] != catalog).sum())}))


def learn(model: SasRec, padded: torch.Tensor, catalog: int, seconds: float) -> dict:
    """With its default full softmax and optimizer."""
    model.body.encoder = LengthBucketedQueryEncoder(model.body.encoder, 32)
    adam = torch.optim.Adam(model.parameters(), 1e-3, (0.9, 0.98), fused=True)

    def epoch() -> None:
        for users in torch.randperm(len(padded)).split(128):
            step(model.train(), adam, padded[users], catalog, {"sampling": "shared", "negatives": 0})

    return epochs_within(seconds, epoch, lambda: top_ten(model.eval(), padded[:, 1:], catalog).tolist())


def step(model: SasRec, adam: torch.optim.Adam, padded: torch.Tensor, catalog: int, loss: dict) -> None:
    inputs, positives = padded[:, :-1], padded[:, 1:, None]
    real, own = inputs != catalog, inputs.shape if loss["sampling"] == "per_position" else ()
    output = model(
        {"item_id": inputs},
        real,
        positive_labels=positives,
        negative_labels=torch.randint(catalog, (*own, loss["negatives"])),
        target_padding_mask=real[..., None],
    )
    adam.zero_grad()
    output["loss"].backward()
    adam.step()


@torch.inference_mode()
def top_ten(model: SasRec, padded: torch.Tensor, catalog: int) -> torch.Tensor:
    """The steps of RePlay's prediction callback."""
    unseen, lists = SeenItemsFilter(catalog), []
    for inputs in padded.split(128):
        logits = model({"item_id": inputs}, inputs != catalog)["logits"]
        lists.append(unseen.on_prediction({"seen_ids": inputs}, logits).topk(10).indices)
    return torch.cat(lists)


if __name__ == "__main__":
    main()
