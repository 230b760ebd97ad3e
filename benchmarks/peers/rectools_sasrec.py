"""Times RecTools' SASRec through its own `fit` and `recommend`.

Runs in RecTools' own environment. Arguments: an .npz of histories, and settings as JSON.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Callback, Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel
from stopwatch import epochs_within

QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


class Clock(Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_train_batch_end(self, *_: object) -> None:
        self.ends.append(time.perf_counter())


def dataset_of(users: np.ndarray, items: np.ndarray) -> Dataset:
    frame = pd.DataFrame({"user_id": users, "item_id": items, "weight": 1.0})
    return Dataset.construct(frame.assign(datetime=pd.to_datetime(frame.index, unit="s")))


def learn(dataset: Dataset, users: int, seconds: float) -> dict:
    """With its defaults, which have a full softmax, but with histories of 50 events: 100 would double its time."""
    model = SASRecModel(
        session_max_len=50, recommend_torch_device="cpu", get_trainer_func=lambda: Trainer(accelerator="cpu", **QUIET)
    )

    def top_ten() -> list:
        found = model.recommend(np.arange(users), dataset, k=10, filter_viewed=True, on_unsupported_targets="ignore")
        lists = np.full((users, 10), -1)
        lists[found.user_id, found["rank"] - 1] = found.item_id
        return lists.tolist()

    return epochs_within(seconds, lambda: model.fit_partial(dataset, 1, 1), top_ten)


def main() -> None:
    stored, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
    torch.set_num_threads(settings["threads"])
    items, lengths = stored["items"], np.diff(stored["offsets"])
    users = np.repeat(np.arange(len(lengths)), lengths)
    if settings["work"] == "learn":
        print(json.dumps(learn(dataset_of(users, items), len(lengths), settings["seconds"])))
        return
    size, loss, train = settings["model"], settings["loss"], settings["train"]
    # RecTools drops one-event users with their items, so the rest of the catalog comes in histories of its own.
    # Every batch is padded to the same shape, so a step costs the same whoever is in it.
    others = np.setdiff1d(np.arange(stored["catalog"]), items)
    users = np.concatenate([users, len(lengths) + np.arange(len(others)) // size["max_len"]])
    dataset = dataset_of(users, np.concatenate([items, others]))

    training = settings["work"] == "train"
    steps = (settings["steps"] or 24) + 1 if training else 1
    model = SASRecModel(
        n_blocks=size["layers"],
        n_heads=size["heads"],
        n_factors=size["dim"],
        dropout_rate=size["dropout"],
        session_max_len=size["max_len"],
        loss="BCE" if loss["name"] == "bce" else loss["name"],
        n_negatives=loss["negatives"],
        batch_size=train["batch_size"],
        recommend_torch_device="cpu",
        get_trainer_func=lambda: Trainer(accelerator="cpu", max_steps=steps, callbacks=[Clock()], **QUIET),
    ).fit(dataset)
    if training:
        (clock,) = (callback for callback in model.fit_trainer.callbacks if isinstance(callback, Clock))
        seconds = np.diff(clock.ends).mean() * -(-len(lengths) // train["batch_size"])
    else:
        started = time.perf_counter()
        model.recommend(np.arange(len(lengths)), dataset, k=10, filter_viewed=True, on_unsupported_targets="ignore")
        seconds = time.perf_counter() - started
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
