"""
A folder of shards with a card. It resumes by whole shards, and so also works in a cloud store.

While it runs, `.export/` holds the plan, which claims the folder, and a mark for each finished shard. The card is
written last, and then holds the identity.
"""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..columns.widen import Origins
from ..console import Meter
from ..describe import digest
from ..errors import DataError, OutputError, SpecError
from ..outputs import BucketSplit
from ..outputs.split import PartsReader
from ..threads import read_ahead
from .driver import Export, Share, Sink, changed_meanwhile, has_changed, other_export
from .file_format import NamedBatch, named
from .names import Naming
from .places import Destination
from .published import Published, roles_to_join
from .shard_format import ShardFeed, ShardFormat, ShardMark, ShardPlan, ShardRun

log = logging.getLogger("sis_datasets")
WORK, CARD = ".export", "README.md"
_PLAN = f"{WORK}/layout.json"
_STAMP = re.compile(rb"<!-- sis-datasets export (\w+), (\d+) shards(?:, (\d+) bytes)? -->")
_CARD_ROW = re.compile(rb"(?m)^\| (\w[\w.]*) \| \d+ \| \d+ \|$")
_ENDINGS = (".tar", ".parquet")


class ShardSink(Sink):
    is_one_dataset = True

    def __init__(self, format: ShardFormat, place: Destination) -> None:
        self.format, self.place, self.location = format, place, Path(str(place))

    def naming(self, share: Share) -> Naming | None:
        return self.format.naming(share.source)

    def audio(self, share: Share) -> str | None:
        return share.source.find("audio")

    def prepare(self, export: Export, shares: list[Share], clear: Sequence[int]) -> None:
        """Also claims the place."""
        if clear:
            self._clear(self._planned(shares))
        self._claim(self._planned(shares))

    def has_all(self, export: Export) -> bool:
        return True

    def _planned(self, shares: list[Share]) -> ShardPlan:
        filled = [share for share in shares if share.source.rows]
        runs = [ShardRun(n, split, _published(split), s.rows, s.size, s.fingerprint) for n, split, s in filled]
        _check_splits(runs, {share.split for share in shares if not share.source.rows})
        identity = digest(json.dumps([self.format.identity, runs]).encode())
        joined = roles_to_join([share.source for share in filled], self.format.roles())
        if joined and identity in self._identities_there():  # release 0.2.0 has begun it, and joined no role
            joined = []
        types = Origins()
        for source in (share.source for share in filled):
            types.add(Published(source, joined).features, lambda _: str(source.folder))  # noqa: B023
        return ShardPlan(digest(f"{identity} {joined}".encode()) if joined else identity, types.features, runs, joined)

    def _identities_there(self) -> list[str]:
        claimed, stamp = self._claimed(), _STAMP.search(self.place.read(CARD) or b"")
        return [*([claimed.identity] if claimed else ()), *([stamp[1].decode()] if stamp else ())]

    def _folders(self, plan: ShardPlan) -> list[str]:
        return list(dict.fromkeys(self.format.folder(run.published) for run in plan.runs))

    def _shards_there(self, plan: ShardPlan) -> dict[str, int]:
        sizes = {name: size for folder in self._folders(plan) for name, size in self.place.sizes(folder).items()}
        return {name: size for name, size in sizes.items() if name.endswith(_ENDINGS)}

    def _claimed(self) -> ShardPlan | None:
        if not (data := self.place.read(_PLAN)):
            return None
        identity, features, runs, *joined = json.loads(data)
        return ShardPlan(identity, features, [ShardRun(*run) for run in runs], *joined)

    def _carded(self, plan: ShardPlan) -> re.Match[bytes] | None:
        """The stamp of our card, if it is there. Refuses any other card."""
        if (card := self.place.read(CARD)) is None:
            return None
        stamp = _STAMP.search(card)
        if not stamp:
            raise OutputError(f"{self.place}/{CARD} is not that of an export. Use another folder")
        if stamp[1].decode() != plan.identity:
            raise other_export(self.place)
        return stamp

    def _is_complete(self, plan: ShardPlan, sizes: dict[str, int]) -> bool:
        stamp, size = self._carded(plan), sum(sizes.values())
        if not stamp or int(stamp[2]) != len(sizes) or int(stamp[3] or size) != size:  # release 0.2.0 stated no size
            return False
        indexes = (name for split in {run.published for run in plan.runs} for name in self.format.indexes(split))
        return all(map(self.place.read, indexes))

    def _clear(self, plan: ShardPlan) -> None:
        """Only what an export has written, as its card or its claim shows."""
        card, claimed = self.place.read(CARD), self._claimed()
        if not (_STAMP.search(card) if card else claimed):
            return
        splits = {run.published for run in (*plan.runs, *(claimed.runs if claimed else ()))}
        splits.update(name.decode() for name in _CARD_ROW.findall(card or b""))
        for split in splits:
            shards = [name for name in self.place.sizes(self.format.folder(split)) if name.endswith(_ENDINGS)]
            for name in (*shards, *self.format.indexes(split)):
                self.place.remove(name)
        self.place.remove(WORK)
        self.place.remove(CARD)

    def _claim(self, plan: ShardPlan) -> None:
        # In the order in which a rival writes them, so that it cannot slip between two looks.
        there, claimed, carded = self._shards_there(plan), self._claimed(), self._carded(plan)
        if carded is not None and self._is_complete(plan, there):
            return self._tidy(plan)
        if there and not claimed and carded is None:
            raise OutputError(f"{self.place} holds other shards, such as {min(there)}. Use another folder")
        self.place.write_once(_PLAN, json.dumps(plan).encode())
        claimed = self._claimed()
        if claimed and claimed.identity != plan.identity:
            raise other_export(self.place)
        try:
            self._carded(plan)
        except OutputError:  # a rival has finished meanwhile
            self.place.remove(WORK)
            raise

    def _unfinished(self, shares: list[Share]) -> ShardPlan | None:
        """The plan that `prepare` has left, or None if a twin has finished the export since."""
        plan = self._claimed()
        if not plan and self.place.read(CARD) is None:
            raise OutputError(f"{self.place}/{_PLAN} was removed during the export. Run it again")
        if plan and not plan.features:  # of tars that release 0.2.0 has begun
            return plan._replace(features=self._planned(shares).features)
        return plan

    def _runs(self, plan: ShardPlan, shares: list[Share]) -> list[tuple[ShardRun, Share]]:
        planned = {(run.bucket, run.split): run for run in plan.runs}
        runs = [(planned.get((share.bucket, share.split)), share) for share in shares if share.source.rows]
        if any(not run or run.fingerprint != share.source.fingerprint for run, share in runs):
            raise changed_meanwhile(self.place)
        return [(run, share) for run, share in runs if run]

    def _mark(self, run: ShardRun, number: int) -> str:
        return f"{WORK}/{run.published}-{run.bucket}-{number}.json"

    def _finished(self, run: ShardRun, sizes: Callable[[], dict[str, int]]) -> list[ShardMark]:
        """:param sizes: of all shards. It is only called for a run that has marks, since it lists the whole folder"""
        shards: list[ShardMark] = []
        while sum(shard.rows for shard in shards) < run.rows:
            mark = self.place.read(self._mark(run, len(shards)))
            shard = ShardMark(*json.loads(mark)) if mark else None
            if not shard or sizes().get(shard.name) != shard.size:
                break
            shards.append(shard)
        return shards

    def pending(self, shares: list[Share]) -> list[Share]:
        if len(shares) < 2 or not (plan := self._unfinished(shares)):
            return shares
        sizes = cache(partial(self._shards_there, plan))
        return [share for run, share in self._runs(plan, shares) if not self._finished(run, sizes)]

    def write(self, shares: list[Share], reader: PartsReader) -> None:
        if not shares or not (plan := self._unfinished(shares)):
            return
        sizes = cache(partial(self._shards_there, plan))
        done, total = 0, sum(share.source.rows for share in shares)
        with Meter("export") as meter:
            for run, share in self._runs(plan, shares):
                for row in self._write_run(plan, run, share.source, reader, self._finished(run, sizes)):
                    meter.show((done + row) / total, f"{done + row:,} rows")
                done += run.rows

    def _write_run(
        self, plan: ShardPlan, run: ShardRun, source: BucketSplit, reader: PartsReader, shards: list[ShardMark]
    ) -> Iterator[int]:
        """Yields the rows that are done, after each shard."""
        row, number = sum(shard.rows for shard in shards), len(shards)
        if row == run.rows:
            return
        with closing(read_ahead(self._chunks(plan, source, reader, shards[-1].chunk if shards else 0))) as chunks:
            feed = ShardFeed(chunks, row)
            while row < run.rows:
                name, feed.data_size = self.format.name(plan, run, number), 0
                with self.place.writing(name) as path:
                    fields = self.format.write(path, feed, source, plan, run, number)
                    size = path.stat().st_size
                    if has_changed(source):
                        raise changed_meanwhile(self.place)
                shard = ShardMark(name, run.published, feed.row - row, size, feed.data_size, feed.chunk_start, fields)
                self.place.write_once(self._mark(run, number), json.dumps(shard).encode())
                row, number = feed.row, number + 1
                yield row

    def _chunks(self, plan: ShardPlan, source: BucketSplit, reader: PartsReader, start: int) -> Iterator[NamedBatch]:
        naming, published = self.format.naming(source), Published(source, plan.joined)
        columns = [*published.columns, *(naming.columns if naming else ())]
        for chunk in named(reader.batches(source, start, columns), source, naming):
            yield chunk._replace(batch=published.batch(chunk.first, chunk.batch))

    def join(self, export: Export, expected: Sequence[int] = ()) -> str:
        """Returns the place."""
        shares = export.shares(export.output.buckets)
        if plan := self._unfinished(shares):
            self._write_card(plan, shares)
        else:
            self._claim(self._planned(shares))  # which only tidies up
        return str(self.place)

    def _write_card(self, plan: ShardPlan, shares: list[Share]) -> None:
        sizes, splits = self._shards_there(plan), dict[str, list[ShardMark]]()
        for run, share in self._runs(plan, shares):
            shards = self._finished(run, lambda: sizes)
            if sum(shard.rows for shard in shards) < run.rows:
                if self._is_complete(plan, sizes):
                    return self._tidy(plan)
                raise OutputError(f"{self.place}: the shards of bucket {run.bucket} are missing. Run this again")
            if any(shard.fields is None for shard in shards):
                chunks = self._chunks(plan, share.source, PartsReader([]), 0)
                shards[0] = shards[0]._replace(fields=self.format.fields(chunks, share.source, plan, run))
            splits.setdefault(run.published, []).extend(shards)
        header, others = self.format.join(plan, splits)
        for name, data in {**others, CARD: _card(header, plan, splits)}.items():
            self.place.write_once(name, data)
        self._tidy(plan)

    def _tidy(self, plan: ShardPlan) -> None:
        self.place.remove(WORK)
        for folder in ("", *self._folders(plan)):
            self.place.sweep(folder)


def _published(split: str) -> str:
    if split.lower() == "all":  # for `datasets`, the union of the others
        return f"{split}_rows"
    return split if re.fullmatch(r"\w+(\.\w+)*", split) else re.sub(r"\W", "_", split)


def _check_splits(runs: list[ShardRun], empty: set[str]) -> None:
    names = {run.split: run.published for run in runs}
    if not runs:
        raise DataError("there are no rows to export")
    if len(set(names.values())) < len(names):
        raise SpecError(
            f"the Hub allows no dash and no `all` as a split's name, and then two of {list(names)} are alike"
        )
    for split in sorted(empty - set(names)):
        log.warning("The split %s has no rows and is left out, since load_dataset would fail on it", split)
    for split in (split for split, published in names.items() if split != published):
        log.warning("The split %s is called %s, since the Hub does not allow its name", split, names[split])


def _card(header: dict[str, Any], plan: ShardPlan, splits: dict[str, list[ShardMark]]) -> bytes:
    import yaml

    lines = [f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n", "| Split | Rows | Shards |", "|---|---|---|"]
    lines += [f"| {name} | {sum(s.rows for s in shards)} | {len(shards)} |" for name, shards in splits.items()]
    sizes = [shard.size for shards in splits.values() for shard in shards]
    lines += ["", f"<!-- sis-datasets export {plan.identity}, {len(sizes)} shards, {sum(sizes)} bytes -->", ""]
    return "\n".join(lines).encode()
