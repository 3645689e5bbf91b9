"""Puts sis-datasets beside its peers, interleaved, and checks that the outputs are equal."""

import argparse
import compileall
import json
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from statistics import median

import scale
from measure import DATA, HERE, fresh, hub, measured, source

WORKS = {
    "tars": ("speech", "ours incumbent webdataset limit"),
    "ogg": ("speech48", "ours incumbent ffmpeg limit"),
    "parquet": ("wide", "ours incumbent streaming ray datatrove limit"),
    "planning": ("many", "ours incumbent datatrove ray limit"),
    "text": ("wide", "ours incumbent"),
    "hub": ("remote", "ours streaming download map"),
}
TABLE_WORKS = {
    "csv": ("csv", "ours incumbent polars limit"),
    "jsonl": ("jsonl", "ours incumbent polars limit"),
    "jsonl_gz": ("jsonl.gz", "ours incumbent polars limit"),
    "lines": ("txt", "ours incumbent polars limit"),
    "function": ("rows", "ours incumbent"),
    "tiny": ("tiny", "ours incumbent polars limit"),
    "clips": ("clips", "ours limit"),
    "slow_opens": ("clips", "ours"),
}
WORKS |= TABLE_WORKS
OTHER = "other"  # as a contender: our side in another checkout
WITHOUT_ROWS = ("limit", "download", "map")
ONCE_PAST_SECONDS = 12
# Ray looks for outside addresses, so it gets a network of its own. Its daemons end with that namespace.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]
ISOLATED += ['ip link set lo up; setsid -w "$@"; status=$?; [ $status = 9 ] || [ $status = 137 ] || exit $status', "sh"]


def command_for(work: str, name: str, folder: Path, out: Path, against: Path | None) -> list:
    if name == OTHER:
        return ["env", f"PYTHONPATH={against}/recipe:{HERE}", *command_for(work, "ours", folder, out, None)]
    script = [HERE / "tables.py", work, name] if work in TABLE_WORKS else [HERE / "contenders.py", f"{work}_{name}"]
    return [sys.executable, *script, folder, out]


def compare(work: str, rounds: int, only: list[str] | None, against: Path | None = None, check: bool = True) -> dict:
    folder, names = source(WORKS[work][0]), [name for name in WORKS[work][1].split() if not only or name in only]
    names += [OTHER] if against else []
    runs, outputs = {name: [] for name in names}, {}
    with hub(folder, latency=0.05, bytes_per_second=25e6) if work == "hub" else nullcontext():
        for name in names * rounds:
            if runs[name] and runs[name][0]["wall"] > ONCE_PAST_SECONDS and name != "ours":
                continue
            command = command_for(work, name, folder, out := fresh(), against)
            runs[name].append(
                measured(ISOLATED + command) if name == "ray" else measured(command, -9 * (work == "planning"))
            )
            if check and work != "planning" and name not in (*WITHOUT_ROWS, *outputs):
                outputs[name] = json.loads(subprocess.check_output([sys.executable, HERE / "digest.py", work, out]))
    if len({output["digest"] for output in outputs.values()}) > 1:
        raise SystemExit(f"{work}: the outputs differ: {outputs}")
    results = {}
    for name, found in runs.items():
        results[name] = {key: median(run[key] for run in found) for key in found[0]} | {
            "runs": [run["wall"] for run in found]
        }
        line = "{wall:7.2f} s {cpu:7.2f} s CPU {memory:6.0f} MB peak {written:6.0f} MB written".format(**results[name])
        ratio, size = results[name]["wall"] / results[names[0]]["wall"], outputs.get(name, {}).get("size", "")
        walls = " ".join(f"{run['wall']:.2f}" for run in found)
        print(f"{work:10} {name:11} {line} {ratio:6.2f}x  ({walls}) {size}", flush=True)
    return results


def plot(results: dict, path: str) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(rows := -(-len(results) // 5), 5, figsize=(14, 2.3 * rows), layout="constrained")
    for axis, (work, found) in zip(axes.flat, results.items()):
        colours = ["#2f6fc4" if name == "ours" else "#cfd5dc" if name in WITHOUT_ROWS else "#8792a0" for name in found]
        axis.bar_label(
            axis.barh(list(found), [run["wall"] for run in found.values()], color=colours), fmt="%.1f s", padding=3
        )
        axis.set(title=work, xticks=[], xmargin=0.25)
        axis.invert_yaxis()
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    for axis in axes.flat[len(results) :]:
        axis.remove()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=[*WORKS, *scale.LINES], help=" ".join([*WORKS, *scale.LINES]))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", help="contenders, such as: ours limit")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also run our side from its recipe/ folder")
    parser.add_argument("--unchecked", action="store_true", help="do not compare the outputs")
    parser.add_argument("--plot", metavar="PNG", help="draw the newest result of each work")
    args = parser.parse_args()
    DATA.mkdir(parents=True, exist_ok=True)
    for checkout in filter(None, [HERE.parent, args.against]):
        compileall.compile_dir(checkout / "recipe", quiet=1)  # as pip has done for the peers
    kept = DATA / "results.json"
    results = json.loads(kept.read_text()) if kept.exists() else {}
    for work in args.works:
        if work in scale.LINES:
            print(f"{work:9} {scale.LINES[work]()}", flush=True)
        else:
            results[work] = compare(
                work, args.rounds, args.only, args.against and args.against.resolve(), not args.unchecked
            )
            kept.write_text(json.dumps(results))
    if args.plot:
        plot({work: results[work] for work in WORKS if len(results.get(work, ())) > 1}, args.plot)
    fresh()


if __name__ == "__main__":
    main()
