"""Other formats. `driver` runs an export into one of two sinks, and each format has a file of its own."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import SpecError
from ..extend import Exporter

if TYPE_CHECKING:
    from .driver import Sink


def export(
    dirs: Any,
    format: str | Exporter,
    *,
    out: str | os.PathLike[str],
    split: str | None = None,
    only_buckets: Sequence[int] | None = None,
    restart: bool = False,
    **options: Any,
) -> Any:
    """
    Write any output in another format. Calling it again resumes.

        export("prepared", "stm", out="dev.stm", split="dev")

    :param format: ``"oggzip"``, ``"hdf"``, ``"bliss"``, ``"parquet"``, ``"webdataset"``, a format of transcripts such
        as ``"stm"``, or an `extend.Exporter`
    :param out: a folder. For transcripts it is the file, and for Parquet and WebDataset it may be a URL
    :param only_buckets: export just these, while other processes may export the rest. The last one joins the parts
    :param restart: replace another export in `out`
    :param options: those of the format's job
    :return: what a reader is given: the file, the list of zips, or the folder. None until all buckets are exported
    """
    from ..outputs import Output
    from .driver import Export

    sink = sink_for(format, out, **options)
    return Export(sink, Output.open(dirs), split, restart).run(only_buckets)


def sink_for(format: str | Exporter, out: str | os.PathLike[str], **options: Any) -> Sink:
    from .options import OPTIONS, TRANSCRIPTS

    if isinstance(format, Exporter):
        from .own import sink

        if options:
            raise SpecError(f"{', '.join(options)}: an Exporter takes its options itself, when it is made")
        return sink(_local(out), format)
    names = [name for name in (*OPTIONS, *TRANSCRIPTS) if name != "transcripts"]
    if format not in names:
        raise SpecError(f"format must be an instance of extend.Exporter or one of {names}, not {format!r}")
    module = "transcripts" if format in TRANSCRIPTS else format
    known = [field.name for field in fields(OPTIONS[module]) if field.name != "format"]
    if unknown := sorted(options.keys() - known):
        raise SpecError(f"the format {format!r} has no option {unknown[0]}, only {known}")
    target = out if "storage_options" in known else _local(out)
    options |= {"format": format} if format in TRANSCRIPTS else {}
    return import_module(f".{module}", __name__).sink(target, **options)


def _local(out: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(out):
        raise SpecError("only Parquet and WebDataset can be written to a URL")
    return Path(os.path.expanduser(out)).absolute()
