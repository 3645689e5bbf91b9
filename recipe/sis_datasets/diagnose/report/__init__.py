"""What a corpus holds, what is wrong with it, and what was dropped on the way."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ... import files
from ...errors import SpecError
from ...outputs import Output
from . import figures, oddities, overlaps, page
from .finding import KINDS
from .funnel import funnel
from .parts import Parts
from .scan import scan


def report(
    dirs: Any,
    *,
    deep: bool = False,
    html: str | os.PathLike[str] | None = None,
    name_column: str | None = None,
    text_column: str | None = None,
    speaker_column: str | None = None,
    duration_column: str | None = None,
    audio_column: str | None = None,
) -> dict[str, Any]:
    """
    Describe any finished output, and find the rows that would harm a training. The `*_column` options override the
    usual names.

    :param dirs: an output, a job's `out_dirs`, a list of these, or a dict of them by corpus
    :param deep: also decode the audio, to find silent and clipped clips
    :param html: where to write the page
    :return: plain JSON with ``splits``, ``findings`` and ``funnel``
    """
    target = None if html is None else _writable(html)
    given = {"name": name_column, "text": text_column, "speaker": speaker_column}
    return described(output_of(dirs), given | {"duration": duration_column, "audio": audio_column}, deep, target)


def output_of(dirs: Any) -> Output:
    is_by_corpus = isinstance(dirs, Mapping) and all(isinstance(key, str) for key in dirs)
    return Output.of_corpora(dirs if is_by_corpus else {None: dirs})


def described(
    output: Output, given: Mapping[str, str | None], deep: bool, target: Path | None, logs: Path | None = None
) -> dict[str, Any]:
    """
    :param given: the user's choice of columns, by role
    :param logs: where `measure_clips` has written
    """
    parts = Parts(output, given)
    facts = scan(parts, deep, logs)
    splits = {split: figures.of_split(parts, facts, split) for split in parts.splits}
    findings = [*overlaps.findings(parts, facts), *oddities.findings(parts, facts)]
    findings.sort(key=lambda finding: (KINDS.index(finding.kind), -finding.count))
    stages = funnel(output.folders.values())
    if target:
        files.replace(target, page.Page(parts, facts, deep).render(splits, findings, stages))

    def named(record: dict[str, Any], key: str) -> dict[str, Any]:
        numbers = record.pop("examples")
        for rate in record.get("error_rates", {}).values():
            rate["worst"] = [parts.fetch(number).name for number in rate["worst"]]
        corpora = {name: named(corpus, key) for name, corpus in record.get("corpora", {}).items()}
        return {**record, key: [parts.fetch(number).name for number in numbers]} | (corpora and {"corpora": corpora})

    hours = [split.hours for split in splits.values() if split.hours is not None]
    return {
        "rows": parts.rows,
        "hours": sum(hours) if hours else None,
        "deep": deep,
        "columns": parts.columns,
        "splits": {name: named(asdict(split), "examples") for name, split in splits.items()},
        "findings": [named(asdict(finding), "rows") for finding in findings],
        "funnel": list(map(asdict, stages)),
    }


def _writable(html: str | os.PathLike[str]) -> Path:
    """Checked first, since the reading may take hours."""
    target = Path(os.path.expanduser(html))
    if target.is_dir():
        raise SpecError(f"{target} is a folder. Name the page's file, such as {target / 'report.html'}")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target
