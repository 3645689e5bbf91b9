"""
Recordings with segments to FLAC, beside lhotse's Shar export and a bare loop over the codec.

    python benchmarks/speech.py [--rounds N] [--segments N] [shar] [lossy] [plan]
"""

import argparse
import subprocess
import sys
from pathlib import Path

from measure import DATA, HERE, fresh, measured

WORKERS = 2
STEPS = HERE / "speech_steps.py"


def step(name: str, *arguments: object) -> list:
    return [sys.executable, STEPS, name, *arguments]


def corpus(kind: str, *arguments: object) -> Path:
    folder = DATA / "-".join(map(str, ["manifest", kind, *arguments]))
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(list(map(str, step(f"make_{kind}", folder, *arguments))), check=True)
        (folder / "done").touch()
    return folder


def race(work: str, folder: Path, contenders: dict[str, tuple[str, int]], rounds: int) -> None:
    """Each contender's best round. The first is the one that the others are measured by."""
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        outs = [fresh(f"out-{number}") for number in range(len(contenders))]
        for out, (name, (function, workers)) in zip(outs, contenders.items()):
            runs[name].append(measured(step(function, folder, out, workers)))
    subprocess.run(step("agree", *outs), check=True)
    best = {name: min(found, key=lambda run: run["wall"]) for name, found in runs.items()}
    limit = next(iter(best.values()))
    for name, run in best.items():
        ratios = f"{run['wall'] / limit['wall']:.2f} | {run['cpu']:.1f} | {run['cpu'] / limit['cpu']:.2f}"
        print(f"| {work} | {name} | {run['wall']:.1f} | {ratios} | {run['memory']:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["shar", "lossy", "plan"])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--segments", type=int, default=500_000, help="of the manifest that is only planned")
    args = parser.parse_args()
    print("| Work | Contender | Seconds | Ratio | CPU seconds | Ratio | Peak MB |\n|---|---|--:|--:|--:|--:|--:|")
    ours = {f"sis-datasets, {WORKERS} workers": ("ours", WORKERS)}
    if "shar" in args.parts:
        contenders = {"Bare codec loop": ("bare", WORKERS), **ours, "lhotse to_shar": ("lhotse", WORKERS)}
        race("32 FLACs of 15 minutes, 4,800 segments", corpus("recordings", "flac", 32, 15), contenders, args.rounds)
    for ending in ("ogg", "mp3") if "lossy" in args.parts else ():
        contenders = {"One whole decode and the encoding": ("whole", 1), **ours}
        race(f"An hour of {ending}, 600 segments", corpus("recordings", ending, 1, 60), contenders, args.rounds)
    if "plan" in args.parts:
        run = measured([sys.executable, "-m", "sis_datasets", "plan", corpus("kaldi", args.segments)])
        figures = f"{run['wall']:.1f} | | {run['cpu']:.1f} | | {run['memory']:.0f}"
        print(f"| Planning a Kaldi folder of {args.segments:,} segments | sis-datasets | {figures} |")


if __name__ == "__main__":
    main()
