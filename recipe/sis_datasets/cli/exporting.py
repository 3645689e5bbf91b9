"""`combine`, `export-hdf` and `export-oggzip`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..errors import OutputError, SpecError
from ..store.layout import is_finished
from .common import command, natural


def add_commands(commands: Any) -> None:
    joining = command(commands, "combine", combine)
    joining.add_argument("dir", nargs="+", metavar="DIR", help="an output folder, a job's folder, or buckets")
    joining.add_argument("--out", type=Path, required=True, metavar="DIR")
    hdf, oggzip = command(commands, "export-hdf", export_hdf), command(commands, "export-oggzip", export_oggzip)
    for parser in (hdf, oggzip):
        parser.add_argument("dir", metavar="DIR", help="an output folder, a job's folder or a save_to_disk folder")
        parser.add_argument("--out", type=Path, required=True, metavar="DIR")
        parser.add_argument("--split", metavar="S")
        parser.add_argument(
            "--bucket", type=natural, nargs="+", action="extend", metavar="I", help="only these buckets"
        )
    hdf.add_argument("--column", metavar="C", help="audio, or numbers with one or two axes (default: the audio)")
    hdf.add_argument("--tag-column", metavar="C", help="default: id or __key__")
    hdf.add_argument("--dim", type=natural, metavar="N", help="the number of classes, for integer labels")
    oggzip.add_argument("--audio-column", metavar="C", help="default: the audio")
    oggzip.add_argument("--text-column", metavar="C", help="default: text, txt or sentence")
    oggzip.add_argument("--name-column", metavar="C", help="default: id or __key__")


def combine(args: argparse.Namespace) -> None:
    """Link all buckets into one load_from_disk folder"""
    from ..views.combine import combine

    print(combine(args.dir, args.out))


def _export(args: argparse.Namespace, exporter: Any) -> None:
    """The chosen buckets that are finished. Any others are an error, once these are exported."""
    from ..export.driver import Export
    from ..sources.outputs.stored import buckets_of

    export = Export(exporter, buckets_of(args.dir), args.out.absolute(), args.split)
    if unknown := [bucket for bucket in args.bucket or () if bucket not in export.buckets]:
        raise SpecError(f"{args.dir} has no bucket {unknown[0]}")
    args.out.mkdir(parents=True, exist_ok=True)
    waiting = [bucket for bucket in args.bucket or export.buckets if not is_finished(export.buckets[bucket])]
    for bucket in args.bucket or export.buckets:
        if bucket not in waiting:
            export.write(bucket)
    print(*export.join(), sep="\n")
    if waiting:
        raise OutputError(f"{args.dir}: the buckets {waiting} are not finished. Run this again later")


def export_hdf(args: argparse.Namespace) -> None:
    """Write RETURNN HDF files, and a master over the finished buckets"""
    from ..export.hdf import Hdf

    _export(args, Hdf(args.column, args.tag_column, args.dim))


def export_oggzip(args: argparse.Namespace) -> None:
    """Write a RETURNN OggZip for each bucket that has rows, and print their paths"""
    from ..engine.workers import granted_cpus
    from ..export.oggzip import OggZip

    _export(args, OggZip(args.audio_column, args.text_column, args.name_column, granted_cpus()))
