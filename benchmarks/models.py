"""
`Transcribe` beside a bare loop over the same model, and the speed and memory of `Segment`.

    python benchmarks/models.py [--rounds N] [--clips N] [--prompts DIR] [transcribe] [busy] [segment] [prompts]

`prompts` measures how well they work on real speech. DIR has the WAVs of Debian's asterisk-core-sounds-en-wav, and its
core-sounds-en.txt.gz.
"""

import argparse
import random
import subprocess
import sys
from pathlib import Path
from statistics import median

from measure import DATA, HERE, fresh, measured

MODELS = ("facebook/wav2vec2-base-960h", "openai/whisper-tiny")


def step(name: str, *arguments: object) -> list:
    return [sys.executable, HERE / "models_steps.py", name, *map(str, arguments)]


def made(kind: str, *arguments: object) -> Path:
    folder = DATA / "-".join(map(str, ["models", kind, *arguments]))
    if not (done := folder.with_name(f"{folder.name}.done")).exists():
        subprocess.run(step(f"make_{kind}", fresh(folder.name), *arguments), check=True)
        done.touch()
    return folder


def transcribe(clips: int, rounds: int) -> None:
    """Medians of whole processes, with the contenders in a new order each round."""
    folder = made("clips", clips)
    print("| Model | Contender | Seconds | Range | Ratio | Peak MB |\n|---|---|--:|--:|--:|--:|")
    for model in MODELS:
        contenders = {"Bare loop, 2 threads": ("bare", 2), "1 worker": ("ours", 1), "2 workers": ("ours", 2)}
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, (function, count) in random.sample(list(contenders.items()), len(contenders)):
                runs[name].append(measured(step(function, folder, fresh(f"out-{function}-{count}"), model, count)))
        outputs = (DATA / f"out-{function}-{count}" for function, count in contenders.values())
        subprocess.run(step("agree", *outputs), check=True)
        bare = median(run["wall"] for run in next(iter(runs.values())))
        for name, own in runs.items():
            walls, memory = [run["wall"] for run in own], median(run["memory"] for run in own)
            times = f"{median(walls):.1f} | {min(walls):.1f} to {max(walls):.1f} | {median(walls) / bare:.2f}"
            print(f"| {model} | {name} | {times} | {memory:,.0f} |", flush=True)


def segment(rounds: int) -> None:
    print("\n| Recording | File MB | Times real time | Per CPU second | Peak MB | Less the file, to 5 minutes |")
    print("|---|--:|--:|--:|--:|--:|")
    for ending in ("wav", "flac", "mp3"):
        short = 0.0
        for minutes in (5, 180):
            folder = made("recording", minutes, ending)
            runs = [measured(step("segment", folder, fresh())) for _ in range(rounds)]
            wall, cpu, memory = (median(run[key] for run in runs) for key in ("wall", "cpu", "memory"))
            size, short = next(folder.iterdir()).stat().st_size / 1e6, short or memory
            speed = f"{60 * minutes / wall:.0f} | {60 * minutes / cpu:.0f}"
            ratio = f"{(memory - size) / short:.2f}" if minutes > 5 else ""
            print(f"| {minutes} minutes of {ending} | {size:.0f} | {speed} | {memory:.0f} | {ratio} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*", default=["transcribe", "busy", "segment"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--clips", type=int, default=120)
    parser.add_argument("--prompts", type=Path)
    args = parser.parse_args()
    if "transcribe" in args.works:
        transcribe(args.clips, args.rounds)
    if "busy" in args.works:
        subprocess.run(step("busy", made("clips", 3000), fresh()), check=True)
    if "segment" in args.works:
        segment(args.rounds)
    if "prompts" in args.works:
        subprocess.run(step("prompts", args.prompts.resolve(), fresh()), check=True)
