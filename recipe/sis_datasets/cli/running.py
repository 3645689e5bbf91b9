"""`run` and `plan`."""

from __future__ import annotations

import argparse
import json
import os
import re
from typing import Any

from ..console import Meter, size_text
from ..errors import SpecError
from ..prepare import prepare
from ..spec import RetryPolicy, make_spec
from .common import command, imported, json_object, natural, print_json, table

_PLAIN = (
    "transform_scope",
    "num_shards",
    "max_shard_size",
    "concurrent",
    "balance",
    "max_files",
    "source_cache",
    "source_cache_size",
    "connections",
)


def add_commands(commands: Any) -> None:
    parser = command(commands, "run", run)
    add_run_arguments(parser)
    parser.add_argument("--reuse", metavar="DIR", help="an earlier output, to take unchanged items' rows from")
    _add_job_arguments(parser)
    _add_job_arguments(command(commands, "plan", plan, json_flag=True))


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--bucket", type=natural, nargs="+", action="extend", metavar="I", help="only these buckets")
    parser.add_argument("--num-proc", type=int, metavar="P", help="worker processes (default: one per CPU)")
    parser.add_argument("--restart", action="store_true", help="discard earlier work")
    add_old_code_arguments(parser)


def add_old_code_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--redo-old-code", action="store_true", help="make the rows of earlier code again")
    add("--keep-old-code", action="store_true", help="keep the rows of earlier code, until the next edit")


def run_arguments(args: argparse.Namespace) -> dict[str, Any]:
    return {"only_buckets": args.bucket} | {
        key: vars(args)[key] for key in ("out", "num_proc", "restart", "redo_old_code", "keep_old_code")
    }


def add_map_arguments(group: Any) -> None:
    add = group.add_argument
    add("--map", metavar="MODULE:NAME", default=[], nargs="+", action="extend")
    add("--map-opts", metavar="JSON|MODULE:NAME", help="such as '{\"batched\": true}'")
    add("--on-error", choices=("fail", "skip"), default="fail")
    add("--max-bad-rows", type=_count_or_fraction, metavar="N", help="a count, or a fraction (default: 0.01)")


def map_arguments(args: argparse.Namespace) -> dict[str, Any]:
    options = args.map_opts
    if options is not None:
        try:
            options = json_object(options) if options.lstrip().startswith("{") else imported(options)
        except argparse.ArgumentTypeError as error:
            raise SpecError(f"--map-opts: {error}") from None
    bad_rows = {"on_error": args.on_error, "max_bad_rows": args.max_bad_rows}
    return {"map_func": _functions(args.map), "map_opts": options, **bad_rows}


def _functions(references: list[str]) -> list[Any]:
    found = map(imported, references)
    return [function for each in found for function in (each if isinstance(each, list | tuple) else [each])]


def _add_job_arguments(parser: argparse.ArgumentParser) -> None:
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add = parser.add_argument_group("source").add_argument
    add(
        "path",
        metavar="PATH",
        help="a Hub repo, a builder's name, a folder, a file, a glob, a URL, or MODULE:NAME of a Source",
    )
    add("--name", metavar="N", help="the dataset's config")
    add("--data-files", metavar="F", help="paths, globs, braces or URLs, each also as SPLIT=F", **several)
    add("--data-dir", metavar="DIR")
    add("--split", metavar="S")
    add("--revision", metavar="R")
    add("--columns", metavar="C", help="read only these", **several)
    add("--features", metavar="MODULE:NAME")
    add("--streaming", action="store_true", help="the transform gets an IterableDataset")
    add("--load-opt", metavar="KEY=VALUE", default=[], help="a builder's option, such as quoting=3", **several)
    add("--max-files", type=int, metavar="N", help="a trial run on the first files of each split")
    functions = parser.add_argument_group("functions")
    add = functions.add_argument
    add("--transform", metavar="MODULE:NAME", default=[], **several)
    add("--transform-scope", choices=("bucket", "rows"))
    add_map_arguments(functions)
    add = parser.add_argument_group("output").add_argument
    add("--concurrent", type=int, metavar="N", help="the number of buckets")
    add("--balance", choices=("round_robin", "size", "even"))
    add("--num-shards", type=int, metavar="N")
    add("--max-shard-size", metavar="SIZE", help="default: 500MB")
    add = parser.add_argument_group("network").add_argument
    for name, default in vars(RetryPolicy()).items():
        add(f"--{name.replace('_', '-')}", type=float, default=default, metavar="SECONDS", help=f"default: {default:g}")
    add("--storage-options", type=json_object, metavar="JSON")
    add("--connections", type=int, metavar="N", help="parallel requests of one task")
    add("--source-cache", metavar="DIR")
    add("--source-cache-size", metavar="SIZE")


def _count_or_fraction(text: str) -> int | float:
    return int(text) if text.isdigit() else float(text)


def _source(path: str) -> Any:
    is_reference = re.fullmatch(r"(?!pipe:)[\w./-]+:[A-Za-z_][\w.]*", path) and not os.path.exists(path)
    return imported(path) if is_reference else path


def _data_files(given: list[str]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for entry in given:
        named = None if os.path.exists(entry.partition("/")[0]) else re.fullmatch(r"(\w+)=(.+)", entry, re.DOTALL)
        splits.setdefault(named[1] if named else "train", []).append(named[2] if named else entry)
    return splits


def _option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise SpecError(f"--load-opt {text}: expected KEY=VALUE")
    try:
        return key, json.loads(value)
    except ValueError:
        return key, "\t" if value == r"\t" else value


def _job_arguments(args: argparse.Namespace) -> dict[str, Any]:
    load = {
        key: getattr(args, key) for key in ("data_dir", "split", "revision", "columns", "streaming", "storage_options")
    }
    load |= {
        "data_files": args.data_files and _data_files(args.data_files),
        "features": args.features and imported(args.features),
    }
    return {
        "load_dataset_opts": load | dict(map(_option, args.load_opt)),
        "transform": _functions(args.transform),
        **map_arguments(args),
        "retry": RetryPolicy(args.max_wait, args.give_up_after, args.stall_timeout),
        **{key: getattr(args, key) for key in _PLAIN if getattr(args, key) is not None},
    }


def run(args: argparse.Namespace) -> None:
    """Prepare a dataset, or go on where an earlier run stopped"""
    for folder in prepare(
        _source(args.path), args.name, reuse=args.reuse, **run_arguments(args), **_job_arguments(args)
    ).values():
        print(folder)


def _print_splits(splits: dict[str, dict[str, Any]]) -> None:
    counts = ["files", *(key for key in ("rows", "bad_rows") if any(split.get(key) for split in splits.values()))]
    rows = [(name, *(f"{s[key]:,}" for key in counts), size_text(s["bytes"])) for name, s in splits.items()]
    print(table(["split", *(key.replace("_", " ") for key in counts), "bytes"], rows, 1))
    for name, split in splits.items():
        if "first" in split:
            print(f"\n{name}:")
            for key, text in split["first"]:
                print(f"  {key}  {text!r:.100}")
            for reason, count in split["dropped"].items():
                print(f"  {count:,} dropped: {reason}")


def plan(args: argparse.Namespace) -> None:
    """Count files and bytes by split and bucket, show a corpus's first texts, and write nothing"""
    from ..engine.listing import planning_for
    from ..plan.summary import summarise
    from ..sources.registry import source_of
    from ..sources.resolve import resolve

    spec = make_spec(_source(args.path), args.name, **_job_arguments(args))
    with Meter("listing", counts="files") as meter, planning_for(spec, meter.add, None) as planning:
        found = resolve(planning)
        report = summarise(spec, found)
        for name, items in () if found.slices else found.splits.items():
            if preview := source_of(found.builder).preview(items, planning.tables):
                report["splits"][name] |= vars(preview)
    if args.json:
        return print_json(report)
    print(f"{report['builder']}: {report['files']:,} files, {size_text(report['bytes'])}\n")
    _print_splits(report["splits"])
    if spec.concurrent:
        rows = [(b["bucket"], f"{b['files']:,}", size_text(b["bytes"])) for b in report["buckets"]]
        print("\n" + table(["bucket", "files", "bytes"], rows) + "\n")
        for balance, skew in report["skew"].items():
            print(
                f"balance={balance}: "
                + ("sizes are unknown" if skew is None else f"the largest bucket is {skew:.1%} above the mean")
            )
    disk = report["disk"]
    temporary = disk["spool"] + disk["staging"]
    more = f", plus up to {size_text(temporary)} of temporary files for each running bucket" if temporary else ""
    print(f"\nDisk: about {size_text(disk['output'])} of output, if rows stay as large as they are stored now{more}.")
    return None
