"""A PyTorch DataLoader in which each rank reads its own bucket. It needs neither torchcodec nor sis-datasets.

Prepare with `concurrent` equal to the number of ranks, then: torchrun --nproc-per-node N data_loader.py OUT
"""

import io
import os
import sys
from pathlib import Path

import datasets
import soundfile
import torch


def collate(rows: list[dict]) -> tuple[torch.Tensor, torch.Tensor, list[str]]:
    clips = [torch.from_numpy(soundfile.read(io.BytesIO(row["audio"]["bytes"]), dtype="float32")[0]) for row in rows]
    padded = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
    return padded, torch.tensor([len(clip) for clip in clips]), [row["text"] for row in rows]


def loader_for(out: Path, rank: int, world_size: int) -> torch.utils.data.DataLoader:
    buckets = len(list(out.glob("dataset_shard_*")))
    if buckets != world_size:
        raise ValueError(f"{out} has {buckets} buckets for {world_size} ranks")
    bucket = datasets.load_from_disk(str(out / f"dataset_shard_{rank}"))
    bucket = bucket.cast_column("audio", datasets.Audio(decode=False))
    return torch.utils.data.DataLoader(bucket, batch_size=8, shuffle=True, num_workers=2, collate_fn=collate)


if __name__ == "__main__":
    rank = int(os.environ.get("RANK", 0))
    # Buckets differ in length, so train under DistributedDataParallel.join(), or for a fixed number of steps.
    for samples, lengths, texts in loader_for(Path(sys.argv[1]), rank, int(os.environ.get("WORLD_SIZE", 1))):
        print(f"rank {rank}: {tuple(samples.shape)}, {int(lengths.sum())} samples, {texts[0]!r}")
