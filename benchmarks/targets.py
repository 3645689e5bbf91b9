"""Each work that has a target, beside what it is measured by: python targets.py --lhotse PYTHON [WORK...]"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from statistics import median
from typing import NamedTuple

import speech
import views
from measure import DATA, HERE, fresh, measured, source
from run import command_for

RELEASES = {"0.1.0": "182c7c4", "0.2.0": "b525f5f"}
OUT = DATA / "out"


class Target(NamedTuple):
    work: str
    ours: list
    peers: dict[str, tuple[list, float]]  # each one's command, and the most that we may take of its time
    figure: str = "wall"
    status: int = 0


def in_release(version: str, command: list) -> list:
    folder = DATA / f"release-{version}"
    if not (folder / "recipe").exists():
        archive = subprocess.check_output(["git", "-C", HERE.parent, "archive", RELEASES[version], "recipe"])
        subprocess.run(["tar", "-xC", fresh(folder.name)], input=archive, check=True)
        compileall.compile_dir(folder, quiet=1)
    return ["env", f"PYTHONPATH={folder}/recipe:{os.environ['PYTHONPATH']}", *command]


def commands(work: str, inputs: str, *names: str) -> list[list]:
    return [command_for(work, name, source(inputs), OUT, None) for name in names]


def tars(_: str) -> Iterator[Target]:
    ours, copy = commands("tars", "speech", "ours", "limit")
    peers = {"release 0.1.0": (in_release("0.1.0", ours), 1), "`cp` with fsync": (copy, 1.3)}
    yield Target("1.1 GB of speech tars", ours, peers)


def tables(_: str) -> Iterator[Target]:
    for title, work, inputs in (("CSV", "csv", "csv"), ("JSONL", "jsonl", "jsonl"), ("text", "lines", "txt")):
        ours, polars = commands(work, inputs, "ours", "polars")
        yield Target(f"2 million rows of {title}", ours, {"Polars with fsync": (polars, 1.3)})


def planning(_: str) -> Iterator[Target]:
    ours, scandir = commands("planning", "many", "ours", "limit")
    yield Target("188,000 files, to the first row", ours, {"`scandir` with stat": (scandir, 2)}, status=-9)


def kaldi(_: str) -> Iterator[Target]:
    folder = speech.corpus("kaldi", 500_000)
    loop = {"a loop that splits its lines into dicts": (speech.step("split_lines", folder), 3)}
    yield Target("Planning 500,000 Kaldi segments", [sys.executable, "-m", "sis_datasets", "plan", folder], loop)


def segments(lhotse_python: str) -> Iterator[Target]:
    folder = speech.corpus("recordings", "flac", 32, 15)
    ours, lhotse = (speech.step(name, folder, OUT, speech.WORKERS) for name in ("ours", "lhotse"))
    yield Target("4,800 segments of long FLACs", ours, {"lhotse's Shar": ([lhotse_python, *lhotse[1:]], 1 / 1.5)})


def ogg(_: str) -> Iterator[Target]:
    ours, loop = commands("ogg", "speech48", "ours", "limit")
    yield Target("400 clips, FLAC to Ogg", ours, {"the bare codec loop": (loop, 1.1)})


def copy(_: str) -> Iterator[Target]:
    folder = views.source("clips")
    measured(views.command(views.ours_shuffle, folder, view := fresh("view"), 100))
    theirs = {"`datasets`": (views.command(views.datasets_shuffle, folder, OUT), 1 / 1.5)}
    yield Target("A shuffled view of 1 GB into 100 buckets", views.command(views.ours_copy, view, OUT, 100), theirs)


def report(_: str) -> Iterator[Target]:
    """Release 0.2.0 writes the input, since it cannot read today's format."""
    make = [sys.executable, HERE / "report.py", "--make", folder := fresh("report"), "--rows", 100_000, "--clips", 1]
    measured(in_release("0.2.0", make))
    ours = [sys.executable, "-m", "sis_datasets", "report", folder / "out", "--json"]
    yield Target("`report` on 100,000 clips, CPU", ours, {"release 0.2.0": (in_release("0.2.0", ours), 0.5)}, "cpu")


def race(target: Target, rounds: int) -> None:
    """All take turns, after a round that only warms the caches."""
    contenders = [target.ours, *(command for command, _ in target.peers.values())]
    runs: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for own, command in zip(runs, contenders):
            fresh()
            own.append(measured(command, target.status)[target.figure])
    ours, *others = (own[1:] for own in runs)
    for (peer, (_, most)), theirs in zip(target.peers.items(), others):
        # A virtual machine that hands out fresh memory slows single rounds severalfold, so the best ones count too.
        ratios = median(ours) / median(theirs), min(ours) / min(theirs)
        verdict = "met" if max(ratios) <= most else "missed" if min(ratios) > most else "unsure"
        figures = f"{median(ours):.2f} | {peer} | {median(theirs):.2f} | {ratios[0]:.2f} | {ratios[1]:.2f}"
        print(f"| {target.work} | {figures} | {most:.2f}, {verdict} |", flush=True)


def main() -> None:
    kinds = (tars, tables, planning, kaldi, segments, ogg, copy, report)
    works: dict[str, Callable[[str], Iterator[Target]]] = {work.__name__: work for work in kinds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(works), help=" ".join(works))
    parser.add_argument("--lhotse", default=sys.executable, metavar="PYTHON", help="one that has lhotse")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    DATA.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(HERE.parent / "recipe", quiet=1)  # as pip has done for the peers
    print("| Work | Ours, s | Beside | Its s | Ratio | Of the best | Target |\n|---|--:|---|--:|--:|--:|---|")
    for work in args.works:
        for target in works[work](args.lhotse):
            race(target, args.rounds)
    for name in ("out", "view", "report"):
        shutil.rmtree(DATA / name, ignore_errors=True)


if __name__ == "__main__":
    main()
