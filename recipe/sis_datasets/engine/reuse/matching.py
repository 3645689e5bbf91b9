"""Finds an item in earlier outputs, if its files and all else that decides its rows are as they were."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...plan.found import Item
from ...plan.planfile import Plan
from ...sources.feed import SourceFeed
from ...store import layout
from ...store.versions import ANY_ITEM, FileVersion
from ...transport.source import is_remote
from ..run import BucketRun
from ..validity import code
from ..validity.today import CurrentFiles
from .earlier import EarlierSplit, Portion

EarlierBuckets = tuple[Plan, dict[int, Path]]


class Match(NamedTuple):
    old: Item  # as the earlier plan has it
    earlier: EarlierSplit
    portions: list[Portion]
    todays_code: set[str]  # the digests by which that bucket knows it


def judging(current: code.CurrentCode, earlier: Plan) -> code.CurrentCode:
    """Today's code, with what the earlier output knows of its own."""
    theirs = code.latest(earlier.root)
    return replace(current, met=[*(theirs.met if theirs else ()), *current.met])


class Matcher:
    def __init__(self, task: BucketRun, split: str, feed: SourceFeed, outputs: Sequence[EarlierBuckets]) -> None:
        self._task, self._source, self._tables = task, feed.shape.source, feed.shape.tables
        self._recorder, self._today = task.recorders[split], CurrentFiles(client=task.client)
        self._opened = cache(self._open)
        self._plans = {plan.root: plan for plan, _ in outputs}
        self._are_shared_files_unchanged = cache(self._take_shared_files)
        self.restated: set[int] = set()  # items whose files are the same, and whose metadata or types are not
        self._candidates: dict[object, list[tuple[Plan, Path, str, Item]]] = {}
        self.moved: tuple[str, str] | None = None  # a file's earlier path and today's
        wanted = set(map(self._key, feed.items))
        namesakes = {(os.path.basename(item.url), item.size): item.url for item in feed.items}
        for plan, folders in outputs:
            for number, splits in zip(sorted(folders), plan.each_bucket(folders)):
                for name, items in splits.items():
                    for item in items:
                        if item.stamp and (key := self._key(item)) in wanted:
                            self._candidates.setdefault(key, []).append((plan, folders[number], name, item))
                        elif (now := namesakes.get((os.path.basename(item.url), item.size), item.url)) != item.url:
                            self.moved = item.url, now
        if self._candidates:
            self.moved = None

    def _key(self, item: Item) -> object:
        in_archive = [start for start, _ in item.facts.get("stored", ())]
        if self._source.file_of(item) and not is_remote(item.url):  # whatever its time, since its hash decides
            return item.url, *item.facts.get("range", ()), *in_archive
        return item.name if item.checksum else item.url, item.size, item.stamp, *in_archive

    def _open(self, root: Path, folder: Path, split: str) -> tuple[EarlierSplit, set[str]]:
        earlier = EarlierSplit(folder, split)
        return earlier, judging(self._task.job.code, self._plans[root]).tags_in(earlier.state)

    def find(self, item: Item) -> Match | None:
        """The files of an item that is found count as read by this run."""
        content = None
        for plan, folder, split, old in reversed(self._candidates.get(self._key(item), ())):
            content = content or self._source.content(item, self._task.job.plan.header.options, self._tables)
            if self._source.content(old, plan.header.options, plan.root / layout.TABLES) != content:
                self.restated.add(item.number)
                continue
            earlier, todays_code = self._opened(plan.root, folder, split)
            portions = earlier.portions_of(old.number)
            if portions and (files := self._files_of(item, old, earlier)) is not None:
                self.restated.discard(item.number)
                for version in files:
                    self._recorder.note(item.number, version)
                return Match(old, earlier, portions, todays_code)
        return None

    def _files_of(self, item: Item, old: Item, earlier: EarlierSplit) -> list[FileVersion] | None:
        """None if any has changed since the earlier run has read it."""
        files = earlier.files.get(old.number, [])
        is_noted = any(version.url == old.url for version in files)
        if not is_noted and self._source.stamp(item) not in (None, [old.size, old.stamp]):
            return None
        return self._if_unchanged(files, item) if self._are_shared_files_unchanged(earlier) else None

    def _take_shared_files(self, earlier: EarlierSplit) -> bool:
        """Those that any of the bucket's rows may have needed."""
        found = self._if_unchanged(earlier.files.get(ANY_ITEM, []))
        for version in found or ():
            self._recorder.note_other(version)
        return found is not None

    def _if_unchanged(self, files: list[FileVersion], item: Item | None = None) -> list[FileVersion] | None:
        """Their versions today, if all have the bytes that they had."""
        found = []
        for then in files:
            is_listed = item and then.url == item.url and is_remote(item.url)
            now = FileVersion(*item[:3]) if item and is_listed else self._today.version(then.url)
            if not now or (now.size is None) != (then.size is None) or self._today.differs(then, now):
                return None
            found.append(now._replace(digest=then.digest, spans=then.spans))
        return found
