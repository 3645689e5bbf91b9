"""`status`, `resume`, `verify`, `peek` and `repair`."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
import time
from pathlib import Path
from typing import Any

from .. import files, jobdir
from ..console import size_text, time_text
from .common import command, json_object, natural, print_json, printable, table
from .running import add_old_code_arguments

_SHOWN_BAD_ROWS, _SHOWN_CHARS, _WATCH_SECONDS = 20, 2000, 2


def add_commands(commands: Any) -> None:
    parser = command(commands, "status", status, json_flag=True)
    parser.add_argument("dir", metavar="DIR", help="any output: a job's folder, one bucket, a view, ...")
    parser.add_argument("--watch", action="store_true", help="refresh until no bucket is left to run")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a self-contained page")

    parser = command(commands, "resume", resume)
    parser.add_argument("job", type=Path, metavar="JOB_DIR")
    parser.add_argument("--from", type=Path, dest="cleared", metavar="JOB.cleared.0001", help="adopt this job's work")
    add_old_code_arguments(parser)

    checking, peeking = (
        command(commands, "verify", verify, json_flag=True),
        command(commands, "peek", peek, json_flag=True),
    )
    for parser in (checking, peeking):
        parser.add_argument("dir", metavar="DIR", help="our output, save_to_disk, MDS or tars; local or a URL")
        parser.add_argument("--storage-options", type=json_object, metavar="JSON")
    checking.add_argument("--deep", action="store_true", help="check hashes, parse JSON and decode audio")
    where = peeking.add_mutually_exclusive_group(required=True)
    where.add_argument("--index", type=natural, metavar="N", help="the row's index in its whole split")
    where.add_argument("--shard", metavar="S", help="a shard's number or name; needs --row")
    where.add_argument("--key", metavar="K", help="a row's name. For an absent row, says what left it out")
    peeking.add_argument("--row", type=natural, metavar="R")
    peeking.add_argument("--split", metavar="S")
    peeking.add_argument("--bucket", type=natural, metavar="I", help="count --shard within this bucket")
    peeking.add_argument("--context", type=natural, default=0, metavar="N", help="also N rows before and after")
    peeking.add_argument("--save", type=Path, metavar="DIR", help="write the fields as files")

    parser = command(commands, "repair", repair, json_flag=True)
    parser.add_argument("dir", metavar="DIR")
    parser.add_argument("--dry-run", action="store_true", help="only show the plan")


def status(args: argparse.Namespace) -> int:
    """Show each bucket's progress, bad rows and last error"""
    from ..diagnose.status import status
    from ..outputs import Output

    if jobdir.is_finished(Path(args.dir)) and not Output.find(args.dir):
        return _status_of_inputs(args)
    while True:
        report = status(args.dir)
        if args.html:
            from ..diagnose.status import durations, page

            files.replace(args.html, page.render(report, *durations.sample(args.dir)))
        if args.json:
            print(json.dumps(report, indent=None if args.watch else 1), flush=True)
        else:
            print(("\033[H\033[2J" if args.watch and sys.stdout.isatty() else "") + _status_text(report), flush=True)
        if not args.watch or report["states"]["done"] + report["states"]["failed"] == len(report["buckets"]):
            return int(report["states"]["failed"] > 0)
        time.sleep(_WATCH_SECONDS)


def _status_of_inputs(args: argparse.Namespace) -> int:
    from ..diagnose.status import of_inputs, old_code

    report = {"job": args.dir, "out_of_date": of_inputs(Path(args.dir)), "old_code": None}
    if args.json:
        print_json(report)
    else:
        print(
            "\n".join(map(printable, ["This job is finished, and has no rows of its own.", *old_code.remarks(report)]))
        )
    return 0


def _status_text(report: dict[str, Any]) -> str:
    from ..diagnose.status import old_code

    def cells(b: dict[str, Any]) -> list[object]:
        counts = [f"{b[key]:,}" for key in ("rows_in", "dropped", "bad_rows", "rows")]
        rate = f"{size_text(b['bytes_per_second'])}/s" if b["bytes_per_second"] else "-"
        hours = "-" if b["hours"] is None else f"{b['hours']:.3f}"
        timing = [rate, time_text(b.get("seconds_left")), b["retries"], time_text(b["seconds_lost"])]
        error = (b.get("error") or "").partition("\n")[0][:300]
        files = f"{b['files_done']}/{b['files']}" if b["files"] is not None else "-"
        return [
            b.get("bucket", "all"),
            b.get("state", f"{b['fraction']:.0%}"),
            files,
            *counts,
            size_text(b["bytes"]),
            hours,
            *timing,
            error,
        ]

    header = [
        "bucket",
        "state",
        "files",
        "rows in",
        "dropped",
        "bad",
        "rows out",
        "bytes",
        "hours",
        "rate",
        "left",
        "retries",
        "lost",
        "last error",
    ]
    lines = [table(header, [*map(cells, report["buckets"]), cells(report["total"])], 2)]
    if bad := report["bad_rows"]:
        lines.append(f"\nBad rows ({min(len(bad), _SHOWN_BAD_ROWS)} of {report['total']['bad_rows']:,}):")
        for row in bad[:_SHOWN_BAD_ROWS]:
            key = "" if row["key"] is None else f", key {row['key']!r}"
            lines.append(
                printable(f"  bucket {row['bucket']}: {row['file']}, {row['position']}{key}: {row['error'][:300]}")
            )
    if remarks := old_code.remarks(report):
        lines += ["", *map(printable, remarks)]
    if report["states"]["failed"] and report["job"]:
        lines.append("\n" + jobdir.recovery_hint(report["job"]))
    return "\n".join(lines)


def resume(args: argparse.Namespace) -> None:
    """Let the Sisyphus manager go on with a job's failed buckets"""
    from ..diagnose.resume import adopt, keep_old_code, old_code_notes, redo_old_code, resume

    job = args.job.absolute()
    if args.cleared:
        print(f"Adopted the work of the buckets {adopt(job, args.cleared.absolute())}.")
    is_set_up = not args.cleared or (job / "info").exists()
    redone = redo_old_code(job) if args.redo_old_code else []
    kept = keep_old_code(job) if args.keep_old_code else {}
    failed = resume(job) if is_set_up else []
    for task, task_id in failed:
        print(f"Cleared the error mark of {f'bucket {task_id - 1}' if task == 'run' else f'the task {task}'}.")
    if redone:
        print(f"The buckets {redone} will redo the rows that the old code has made, and keep the others.")
    elif kept:
        print(f"{sum(kept.values()):,} rows stay as they are, until the next edit.")
    elif is_set_up:
        for note in old_code_notes(job):
            print(note)
    changed = failed or redone or args.cleared
    start = "Start the manager anew." if redone else "Start the manager, if it is not running."
    print(start if changed else "No task is marked as failed.")


def verify(args: argparse.Namespace) -> int:
    """Check shards against their index, and name each problem"""
    from ..diagnose.verify import verify

    report = verify(args.dir, deep=args.deep, storage_options=args.storage_options)
    if args.json:
        print_json({"ok": report.ok, **dataclasses.asdict(report)})
        return int(not report.ok)
    for problem in report.problems:
        print(printable(str(problem)))
    for hint in report.hints[:5]:
        print(printable(f"hint: {hint}"))
    if len(report.hints) > 5:
        print(f"hint: {len(report.hints) - 5} more; see --json")
    verdict = "ok" if report.ok else f"{len(report.problems)} problem{'s' * (len(report.problems) > 1)}"
    depth = "deep" if args.deep else "quick"
    print(f"{report.kind}: {report.shards:,} shards, {report.rows:,} rows, {depth} check: {verdict}")
    return int(not report.ok)


def peek(args: argparse.Namespace) -> int | None:
    """Show one sample, with its place in the dataset and in the source"""
    if (args.shard is None) != (args.row is None):
        args.parser.error("--shard and --row go together")
    from ..diagnose.peek import peek, save
    from ..diagnose.peek.absent import Absent

    keys = ("index", "shard", "row", "key", "split", "bucket", "context", "storage_options")
    try:
        samples = peek(args.dir, **{key: vars(args)[key] for key in keys})
    except Absent as absent:
        if args.json:
            print_json({"key": args.key, "absent": list(map(dataclasses.asdict, absent.reasons))})
        print("error:", "\n".join(map(printable, str(absent).split("\n"))), file=sys.stderr)
        return 1
    for path in save(samples, args.save) if args.save else ():
        print(f"saved {path}", file=sys.stderr)
    if args.json:
        shown = [{n: {"value": f.value, "error": f.error} for n, f in sample.fields.items()} for sample in samples]
        print_json([{**vars(sample), "fields": fields} for sample, fields in zip(samples, shown)])
        return None
    for sample in samples:
        index = "unknown" if sample.index is None else sample.index
        lines = [f"global index {index} of {sample.split}: {sample.shard}, row {sample.row}"]
        about = [("key", sample.key), *(("via", place) for place in sample.via), ("source", sample.source)]
        lines += [f"  {name}: {text}" for name, text in [*about, ("warning", sample.warning)] if text]
        for name, field in sample.fields.items():
            text = json.dumps(field.value, ensure_ascii=False)
            lines.append(f"  [{name}] {text[:_SHOWN_CHARS]}{'...' if len(text) > _SHOWN_CHARS else ''}")
            lines += [f"    does not decode: {field.error}"] if field.error else []
        print("\n".join(map(printable, lines)))
    return None


def repair(args: argparse.Namespace) -> int:
    """Rebuild a broken index, and have the next run redo damaged shards"""
    from ..diagnose.repair import repair

    plan = repair(args.dir, dry_run=args.dry_run)
    steps = [text for text, _ in plan.steps]
    if args.json:
        print_json({"dry_run": args.dry_run, "steps": steps, "left": plan.left, "next": plan.rerun})
        return int(bool(plan.left))
    lines = [f"{'would' if args.dry_run else 'done'}: {step}" for step in steps] + [
        f"not mended: {text}" for text in plan.left
    ]
    lines += [f"{plan.rerun}."] if plan.rerun and not args.dry_run else []
    print("\n".join(map(printable, lines)) or "Nothing to repair.")
    return int(bool(plan.left))
