"""
Training data from a shuffled view, beside lhotse, RETURNN's zips and a bare decoding loop.

    python benchmarks/training.py [--rounds N] [padding] [loader] [returnn] [resume]

A loader's time is that of one epoch, from its workers' start. The imports before that are not counted.
"""

import argparse
import json
import random
import shutil
import sys
from pathlib import Path
from statistics import median

from measure import DATA, HERE, measured

CLIPS, ROWS = 3000, 10_000_000


def step(name: str, *arguments: object) -> dict[str, float]:
    """What the process prints last, and what was measured of it."""
    whole = measured([sys.executable, HERE / "training_steps.py", name, *arguments])
    lines = [line for line in (DATA / "last.log").read_text().splitlines() if line.startswith("{")]
    return whole | (json.loads(lines[-1]) if lines else {})


def corpus(kind: str, *arguments: object) -> Path:
    folder = DATA / "-".join(map(str, ["training", kind, *arguments]))
    if not (folder / "done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        step(f"make_{kind}", folder, *arguments)
        (folder / "done").touch()
    return folder


def race(work: str, folder: Path, contenders: dict[str, tuple], rounds: int) -> None:
    """Medians. The contenders take turns in a random order, and must all deliver the first one's samples."""
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, (function, *arguments) in random.sample(list(contenders.items()), len(contenders)):
            runs[name].append(step(function, folder, *arguments))
    assert len({run["samples"] for found in runs.values() for run in found}) == 1, runs
    ours = median(run["seconds"] for run in next(iter(runs.values())))
    for name, found in runs.items():
        times = [run["seconds"] for run in found]
        speed = found[0]["samples"] / 16_000 / median(times)
        figures = f"{median(times):.2f} ({min(times):.2f} to {max(times):.2f}) | {median(times) / ours:.2f}"
        print(f"| {work} | {name} | {figures} | {speed:,.0f} |", flush=True)


def resume(rounds: int) -> None:
    folder = corpus("many_rows", ROWS)
    shutil.rmtree(DATA / "home/datasets/sis_datasets/training", ignore_errors=True)
    built = step("index", corpus("clips", "flac", CLIPS))
    print(f"The index of {built['bytes'] / 1e6:.0f} MB of FLAC: {built['seconds']:.3f} s")
    first = step("first_batch", folder, 2)
    print(f"{ROWS:,} rows, to the first batch of all: {first['seconds']:.1f} s and {first['memory']:.0f} MB")
    for method in ("fork", "spawn"):
        runs = [step("first_batch", folder, 3, method) for _ in range(rounds)]
        seconds, worker = (median(run[key] for run in runs) for key in ("seconds", "worker"))
        print(f"After a resume on 3 ranks, with {method}: {seconds:.1f} s, and {worker:.0f} MB private in a worker")
    small = step("first_batch", corpus("many_rows", ROWS // 100), 2, "spawn")
    print(f"A spawned worker at {ROWS // 100:,} rows: {small['worker']:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["padding", "loader", "returnn", "resume"])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    DATA.mkdir(parents=True, exist_ok=True)
    if "padding" in args.parts:
        found = step("padding")
        print(f"Padding on 40,000 clips: ours {found['ours']:.1%}, lhotse {found['lhotse']:.1%}")
    print("| Work | Contender | Seconds | Times ours | Times real time |\n|---|---|--:|--:|--:|")
    for ending in ("ogg", "flac") if "loader" in args.parts else ():
        contenders = {"ours": ("ours",), "lhotse, files": ("lhotse_files",), "lhotse, Shar": ("lhotse_shar",)}
        contenders |= {"bare decoding loop": ("bare",), "the same in a DataLoader": ("bare_loader",)}
        race(f"PyTorch, {ending}", corpus("clips", ending, CLIPS), contenders, args.rounds)
    for workers, work in ((0, "RETURNN, one process"), (2, "RETURNN, MultiProcDataset")):
        if "returnn" in args.parts:
            contenders = {"ours": ("returnn", "view", workers), "its zips": ("returnn", "zips", workers)}
            race(work, corpus("clips", "ogg", CLIPS), contenders, args.rounds)
    if "resume" in args.parts:
        resume(args.rounds)


if __name__ == "__main__":
    main()
