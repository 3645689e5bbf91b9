"""
A LibriSpeech-shaped .tar.gz into 8 buckets, beside tar and lhotse. And the memory of planning GigaSpeech.

    python benchmarks/corpora.py [--rounds N] [--megabytes N] [--segments N] [archive] [plan]
"""

import argparse
import random
import subprocess
import sys
from pathlib import Path
from statistics import median

from measure import DATA, HERE, fresh, measured
from speech import corpus as manifest

WORKERS = 2
CONTENDERS = {
    "`tar xzf` and `sync`": "untar",
    "sis-datasets": "ours",
    "`tar xzf`, lhotse's recipe, Shar as FLAC": "lhotse",
    "The same, Shar as `original`": "lhotse_original",
}


def step(name: str, *arguments: object) -> list:
    return [sys.executable, HERE / "corpora_steps.py", name, *map(str, arguments)]


def corpus(kind: str, size: int) -> Path:
    folder = DATA / f"corpus-{kind}-{size}"
    if not (folder / "done").exists():
        subprocess.run(step(f"make_{kind}", fresh(folder.name), size), check=True)
        (folder / "done").touch()
    return folder


def race(folder: Path, rounds: int) -> None:
    """Medians, with the contenders in a new order each round."""
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in CONTENDERS}
    for _ in range(rounds):
        for name, function in random.sample(list(CONTENDERS.items()), len(CONTENDERS)):
            runs[name].append(measured(step(function, folder, fresh(f"out-{function}"), WORKERS)))
    subprocess.run(step("agree", *(DATA / f"out-{function}" for function in CONTENDERS.values())), check=True)
    print("| Contender | Seconds | Range | Ratio | CPU seconds | MB written | Peak MB |\n|---|--:|--:|--:|--:|--:|--:|")
    medians = {name: {key: median(run[key] for run in own) for key in own[0]} for name, own in runs.items()}
    limit = next(iter(medians.values()))["wall"]
    for name, run in medians.items():
        walls = [each["wall"] for each in runs[name]]
        times = (
            f"{run['wall']:.1f} | {min(walls):.1f} to {max(walls):.1f} | {run['wall'] / limit:.2f} | {run['cpu']:.1f}"
        )
        print(f"| {name} | {times} | {run['written']:,.0f} | {run['memory']:.0f} |", flush=True)


def planning(segments: int) -> None:
    print("\n| Planning | Seconds | Peak MB | Bytes for each further segment |\n|---|--:|--:|--:|")
    for kind, made in {
        "GigaSpeech": lambda n: corpus("gigaspeech", n),
        "Kaldi": lambda n: manifest("kaldi", n),
    }.items():
        command = [sys.executable, "-m", "sis_datasets", "plan", kind.lower(), "--data-dir"]
        few, many = (measured([*command, made(count)]) for count in (segments // 4, segments))
        slope = (many["memory"] - few["memory"]) * 1e6 / (segments - segments // 4)
        print(
            f"| {kind}, {segments:,} segments | {many['wall']:.1f} | {many['memory']:.0f} | {slope:.0f} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["archive", "plan"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--megabytes", type=int, default=1040, help="of FLAC, which packs to 1 GB")
    parser.add_argument("--segments", type=int, default=1_000_000)
    args = parser.parse_args()
    if "archive" in args.parts:
        race(corpus("librispeech", args.megabytes), args.rounds)
    if "plan" in args.parts:
        planning(args.segments)


if __name__ == "__main__":
    main()
