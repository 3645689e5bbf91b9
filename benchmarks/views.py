"""Views beside `datasets`: python views.py [shuffle add copy scale]"""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from measure import DATA, HERE, fresh, measured

# Rows, and the bytes of each row's clip.
INPUTS = {"clips": (10_000, 100_000), "text": (2_000_000, 0), "2M": (2_000_000, 0), "20M": (20_000_000, 0)}
Line = tuple[str, str, str, str]


def make_input(name: str, folder: str) -> None:
    """Four buckets, and all of them as the one folder that `datasets` loads."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    from inputs import RNG, texts

    from sis_datasets import prepare
    from sis_datasets.views.combine import combine

    rows, clip_bytes = INPUTS[name]
    files, step = [f"{folder}/{number:02d}.arrow" for number in range(20)], rows // 20
    for number, path in enumerate(files):
        numbers = pa.array(np.arange(step) + number * step).cast(pa.string())
        columns = {"id": pc.binary_join_element_wise("utterance", numbers, "-"), "duration": RNG.uniform(1, 15, step)}
        columns["speaker"] = pa.array(RNG.integers(rows // 100, size=step)).cast(pa.string())
        features = {}
        if name in ("clips", "text"):
            columns["text"] = texts(step, 7, 14)
        if clip_bytes:
            clips = [{"bytes": RNG.bytes(size), "path": None} for size in RNG.integers(1, 4, step) * clip_bytes // 2]
            columns["audio"] = pa.array(clips, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
            features = {"audio": {"decode": False, "_type": "Audio"}}
        table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table, 20 if clip_bytes else 20_000)
    prepare("arrow", out=f"{folder}/buckets", load_dataset_opts={"data_files": files, "split": "train"}, concurrent=4)
    combine(f"{folder}/buckets", f"{folder}/combined")
    for path in files:
        Path(path).unlink()


def upper(row: dict) -> dict:
    return {"orth": row["text"].upper()}


def ours_shuffle(folder: str, out: str, buckets: str = "4") -> None:
    from sis_datasets import choose, select

    select(f"{folder}/buckets", choose.Shuffle(1), out=out, concurrent=int(buckets))


def ours_hold_out(folder: str, out: str) -> None:
    from sis_datasets import choose, select

    steps = [choose.HoldOut({"dev": 5, "test": 5}, by="speaker"), choose.Shuffle(1)]
    select(f"{folder}/buckets", steps, out=out, concurrent=4)


def ours_add(folder: str, out: str) -> None:
    from sis_datasets import add_columns

    add_columns(f"{folder}/buckets", out=out, map_func=upper)


def ours_copy(view: str, out: str, buckets: str) -> None:
    from sis_datasets import prepare
    from sis_datasets.engine import job  # noqa: F401 - so that reading its code does not count

    before = bytes_read()
    prepare(view, out=out, concurrent=int(buckets))
    Path(out, "read").write_text(str(bytes_read() - before))


def bytes_read() -> int:
    """The copy maps no file, so this is all that it reads."""
    return int(Path("/proc/self/io").read_text().split()[1])


def datasets_shuffle(folder: str, out: str) -> None:
    import datasets

    datasets.load_from_disk(f"{folder}/combined").shuffle(1, keep_in_memory=True).save_to_disk(out)


def datasets_add(folder: str, out: str) -> None:
    import datasets

    mapped = datasets.load_from_disk(f"{folder}/combined").map(upper, cache_file_name=f"{out}.arrow")
    mapped.save_to_disk(out)
    Path(f"{out}.arrow").unlink()


def digest(out: str) -> None:
    """Prints one hash of the rows in their order, and one that is the same for any order."""
    import pyarrow as pa
    import xxhash

    from sis_datasets.outputs import Output

    ordered, total = xxhash.xxh3_64(), 0
    for _, batch in (found for part in Output.open(out).split().parts for found in part.batches()):
        columns = [batch[name] for name in sorted(batch.schema.names)]
        columns = [column.field("bytes") if pa.types.is_struct(column.type) else column for column in columns]
        for row in zip(*(column.to_pylist() for column in columns)):
            data = b"".join(value if isinstance(value, bytes) else str(value).encode() for value in row)
            ordered.update(data)
            total += xxhash.xxh3_64_intdigest(data)
    print(ordered.hexdigest(), total)


def command(function: Callable[..., None], *arguments: object) -> list[object]:
    return [sys.executable, HERE / "views.py", "--call", function.__name__, *arguments]


def source(name: str) -> Path:
    folder = DATA / f"views-{name}"
    if not (folder / "combined").exists():
        measured(command(make_input, name, fresh(folder.name)))
    return folder


def digests(out: Path) -> list[str]:
    return subprocess.check_output(list(map(str, command(digest, out))), text=True).split()


def timed(rounds: int, function: Callable[..., None], given: Path, *more: object) -> dict[str, float]:
    """The medians. The last output stays in ``out``."""
    runs = [measured(command(function, given, fresh(), *more)) for _ in range(rounds)]
    return {key: median(run[key] for run in runs) for key in runs[0]}


def shown(run: dict[str, float]) -> str:
    return f"{run['wall']:.2f} s, {run['memory']:,.0f} MB peak"


def beside(title: str, ours: Callable[..., None], theirs: Callable[..., None], rounds: int) -> Iterator[Line]:
    runs, rows = [], set()
    for function in (ours, theirs):
        runs.append(timed(rounds, function, source("clips")))
        rows.add(digests(DATA / "out")[1])
    if len(rows) > 1:
        raise SystemExit(f"{title}: the outputs differ")
    yield title, shown(runs[0]), shown(runs[1]), f"{runs[1]['wall'] / runs[0]['wall']:.1f}x as fast"


def shuffle(rounds: int) -> Iterator[Line]:
    return beside("Shuffle 1 GB of clips", ours_shuffle, datasets_shuffle, rounds)


def add(rounds: int) -> Iterator[Line]:
    return beside("Add a text column to them", ours_add, datasets_add, rounds)


def copy(rounds: int) -> Iterator[Line]:
    for name, title in (("clips", "1 GB of clips of 100 kB"), ("text", "2 million text rows of 100 bytes")):
        folder = source(name)
        size = sum(path.stat().st_size for path in folder.glob("combined/*.arrow"))
        theirs = timed(rounds if name == "clips" else 1, datasets_shuffle, folder)
        rows, orders = digests(DATA / "out")[1], set()
        for buckets in (1, 100):
            measured(command(ours_shuffle, folder, view := fresh("view"), buckets))
            ours = timed(rounds, ours_copy, view, buckets)
            read = int((DATA / "out/read").read_text()) / size
            order, found = digests(DATA / "out")
            orders.add(order)
            if found != rows or len(orders) > 1:
                raise SystemExit(f"{title}: the outputs differ")
            result = f"{theirs['wall'] / ours['wall']:.1f}x as fast, reads {read:.1f}x the input"
            yield f"Copy a shuffled view of {title} into {buckets} bucket(s)", shown(ours), shown(theirs), result


def scale(rounds: int) -> Iterator[Line]:
    for name in ("2M", "20M"):
        run = timed(1, ours_hold_out, source(name))
        rows = json.loads((DATA / "out/stats.json").read_text())["rows"]
        if rows != INPUTS[name][0]:
            raise SystemExit(f"{name}: {rows} rows have come out")
        yield f"[HoldOut, Shuffle] over {rows:,} rows", shown(run), "", f"{run['wall'] / rows * 1e6:.2f} s per million"


def main() -> None:
    import argparse  # here, so that no contender pays for these
    import compileall

    works = {work.__name__: work for work in (shuffle, add, copy, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(works), help=" ".join(works))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    DATA.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(HERE.parent / "recipe", quiet=1)  # as pip has done for the peers
    print("| Work | sis-datasets | datasets | |\n|---|---|---|---|")
    for work in args.works:
        for line in works[work](args.rounds):
            print(f"| {' | '.join(line)} |", flush=True)
    for name in ("out", "view"):
        shutil.rmtree(DATA / name, ignore_errors=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        globals()[sys.argv[2]](*sys.argv[3:])
    else:
        main()
