"""
Trains a small CTC model on the bytes of the texts, from any output. Kill it, and go on with any number of ranks.

    torchrun --nproc-per-node 2 data_loader.py OUT model.pt
"""

import argparse
import json
import os
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from sis_datasets.training import DurationBatches, TrainingDataset, pad

HOP, BLANK = 160, 0


def loss_of(model: torch.nn.Module, batch: dict, device: torch.device) -> torch.Tensor:
    scores = model(batch["audio"].to(device)[:, None]).permute(2, 0, 1).log_softmax(-1)
    labels = pad([{"bytes": list(text.encode())} for text in batch["text"]], format="torch")
    frames, lengths = batch["audio_lengths"] // HOP, labels["bytes_lengths"]
    return torch.nn.functional.ctc_loss(scores, labels["bytes"].to(device), frames, lengths, BLANK, zero_infinity=True)


def train(args: argparse.Namespace, device: torch.device) -> None:
    rank = dist.get_rank()
    data = TrainingDataset(args.out, split=args.split, columns=["text"], sampling_rate=16_000)
    batches = DurationBatches(data, seconds=args.seconds, rank=rank, world_size=dist.get_world_size(), seed=1)
    loader = DataLoader(data, batch_sampler=batches, collate_fn=partial(pad, format="torch"), num_workers=2)

    layers = torch.nn.Conv1d(1, 64, 400, HOP, padding=200), torch.nn.ReLU(), torch.nn.Conv1d(64, 256, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).to(device))
    optimizer, updates = torch.optim.Adam(model.parameters()), 0
    if args.checkpoint.exists():
        saved = torch.load(args.checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        batches.load_state_dict(saved["batches"])
        updates = saved["updates"]

    for epoch in range(batches.epoch, args.epochs):
        batches.set_epoch(epoch)  # the loaded epoch goes on where it was
        for steps, batch in enumerate(loader, 1):
            loss, updates = loss_of(model, batch, device), updates + 1
            print(json.dumps({"update": updates, "rank": rank, "loss": loss.item(), "rows": batch["name"]}), flush=True)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if rank == 0 and (steps % args.save_every == 0 or steps == len(batches)):
                saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "updates": updates}
                torch.save(saved | {"batches": batches.state_dict(steps=steps)}, draft := f"{args.checkpoint}.draft")
                os.replace(draft, args.checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", help="any output")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--split")
    parser.add_argument("--seconds", type=float, default=200, help="of audio in a batch, with its padding")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--save-every", type=int, default=100, help="steps")
    args, has_gpu = parser.parse_args(), torch.cuda.is_available()
    if has_gpu:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpu else "gloo")
    train(args, torch.device("cuda" if has_gpu else "cpu"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
