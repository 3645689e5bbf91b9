"""What a refusal says: the thing that has changed, and the way on."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from ... import formats, jobdir
from ...errors import OutputError, SourceError
from ...store.header import read_header
from .reads import Change
from .replanning import Growth

_NAMED = 5


class OldCode(OutputError):
    """Rows came from other code, and the user has not said what is to become of them."""

    names_way_on = True


class OutOfDate(SourceError):
    """The sources are no longer those that rows were made from."""

    names_way_on = True


def some(names: Iterable[object]) -> str:
    listed = list(dict.fromkeys(map(str, names)))
    return ", ".join(listed[:_NAMED]) + (f" and {len(listed) - _NAMED:,} more" if len(listed) > _NAMED else "")


def have(names: Collection[str], what: str) -> str:
    return f"{some(names)} {'has' if len(set(names)) == 1 else 'have'} {what}"


def of_changes(changes: Sequence[Change]) -> str:
    kinds = {
        "changed since the rows were made": [each.url for each in changes if each.sure and not each.gone],
        "been removed": [each.url for each in changes if each.gone],
        "another time, and no hash was stored to show the same bytes": [each.url for each in changes if not each.sure],
    }
    return "; ".join(have(urls, what) for what, urls in kinds.items() if urls)


def of_growth(growth: Growth) -> str:
    kinds = {"been added since the output was planned": growth.new, "gone from the source": growth.gone}
    return "; ".join(have(urls, what) for what, urls in kinds.items() if urls)


def way_on(root: Path, buckets: Collection[int] = ()) -> str:
    """:param buckets: those that are enough to make again"""
    header = read_header(root)
    may_reuse = not header or formats.is_current(header.format)
    if jobdir.job_of(root):
        return (
            "Give the job another `version`"
            + ". With `reuse`, the new job takes the unchanged rows from this one" * may_reuse
        )
    only = f" --bucket {' '.join(map(str, buckets))}" if 0 < len(buckets) <= 50 else ""
    restart = f"Run the command that made it with --restart{only}, or into a new folder"
    if not may_reuse or (header and header.parents):
        return restart
    return f"{restart} with --reuse {shlex.quote(str(root))}, which takes the unchanged rows from here"


def out_of_date(root: Path, reason: str, buckets: Collection[int] = ()) -> OutOfDate:
    return OutOfDate(f"{root} is out of date: {reason}. {way_on(root, buckets)}")


def of_code(names: Iterable[str], rows: Mapping[int, int]) -> str:
    where = f"bucket{'s' * (len(rows) > 1)} {some(rows)}"
    return f"the code has changed ({some(names)}), and {sum(rows.values()):,} rows in {where} came from other code"


def code_ways(root: Path) -> str:
    job = jobdir.job_of(root)
    command = f"sis-datasets resume {shlex.quote(str(job))} " if job else ""
    lead = "Choose one" if job else "Add one of these to the command that made it"
    return (
        f"{lead}:\n  {command}--redo-old-code  makes those rows again\n"
        f"  {command}--keep-old-code  keeps them, if the change only concerns rows that are not made yet\n"
        f"  another `version` of the job{'' if job else ', or another folder,'} leaves this output as it is"
    )


def old_code(root: Path, names: Iterable[str], rows: Mapping[int, int]) -> OldCode:
    return OldCode(f"{root}: {of_code(names, rows)}. {code_ways(root)}")
