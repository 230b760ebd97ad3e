"""Measures the speed targets for a GPU, on synthetic logs: run benchmarks/gpu.py first, which checks the results.

    python benchmarks/gpu_targets.py [--device cuda] [--quick]

With `--device cpu --quick` it runs at toy sizes, which shows only that it works.
"""

import argparse
import time
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from ours import epoch
from torch import nn

from seqrec_dist.data.synthetic import synthetic_log


def seconds_of(function, device: str, repeats: int) -> float:
    function()
    torch.get_device_module(device).synchronize()
    started = time.perf_counter()
    for _ in range(repeats):
        function()
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - started) / repeats


def padded_epoch(users: int, items: int, device: str, repeats: int) -> float:
    """A plain SASRec of the paper's size with dense Adam, on padded batches that are on the device already."""
    layer = nn.TransformerEncoderLayer(50, 1, 50, 0.2, batch_first=True, norm_first=True)
    blocks, table, positions = (
        nn.TransformerEncoder(layer, 2, enable_nested_tensor=False),
        nn.Embedding(items, 50),
        nn.Embedding(200, 50),
    )
    adam = torch.optim.Adam(nn.ModuleList([blocks, table, positions]).to(device).parameters(), fused=True)
    inputs, positives, negatives = torch.randint(items, (3, 128, 200), device=device)
    mask = nn.Transformer.generate_square_subsequent_mask(200, device)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16):
            hidden = blocks(table(inputs) + positions.weight, mask, is_causal=True)
        loss = F.softplus(-(hidden * table(positives)).sum(2)) + F.softplus((hidden * table(negatives)).sum(2))
        adam.zero_grad()
        loss.mean().backward()
        adam.step()

    return seconds_of(step, device, repeats) * -(-users // 128)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    device, repeats = options.device, 1 if options.quick else 50
    users, dim, length, catalog = (128, 64, 64, 10_000) if options.quick else (6040, 512, 1024, 50_000_000)

    def ours(log: pa.Table, *arguments: str, epochs: int = 3) -> dict:
        with TemporaryDirectory() as folder:
            pq.write_table(log, f"{folder}/log.parquet")
            return epoch(f"{folder}/log.parquet", *arguments, "train.precision=bf16", epochs=epochs, device=device)

    padded, log = padded_epoch(users, 3416, device, repeats), synthetic_log(users, 3416, 120)
    for compiled in ("false",) if options.quick else ("false", "true"):
        seconds = ours(log, "sasrec-paper-ml1m", f"train.compile={compiled}", epochs=5)["seconds"]
        print(f"ML-1M's shape, train.compile={compiled}: {seconds:.3f} s, {padded / seconds:.1f}x padded PyTorch")

    square = torch.randn(8 * length, 8 * length, dtype=torch.bfloat16, device=device)
    peak = 2 * len(square) ** 3 / seconds_of(lambda: square @ square, device, repeats)
    events = np.arange(users // 4 * (length + 3))
    size = [f"model.dim={dim}", "model.layers=8", "model.heads=8", f"model.max_len={length}", "train.batch_size=64"]
    result = ours(pa.table({"user": events // (length + 3), "item": events % 3413}), "sasrec-paper-ml1m", *size)
    flops = result["targets"] * 8 * 6 * (5 * dim * dim + length * dim) / result["seconds"]  # attention counts as causal
    print(f"Width {dim}, 8 blocks, length {length}: {flops / peak:.0%} of the measured {peak / 1e12:.1f} TFLOP/s")

    every = np.arange(catalog)
    result = ours(pa.table({"user": every // 10, "item": every}), "model.dim=64", "train.max_steps=100", epochs=1)
    print(f"{catalog:,} items at width 64: {result['targets'] / result['seconds']:,.0f} targets/s")


if __name__ == "__main__":
    main()
