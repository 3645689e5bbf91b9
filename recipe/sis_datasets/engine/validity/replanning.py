"""Whether a plan would still be made as it was. Planning is repeated only where a file that it has read differs."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from ... import files, formats
from ...errors import NotFound, SisDatasetsError
from ...files.claims import run_once
from ...plan.found import FEW_INPUTS, Found, Item
from ...plan.planfile import Plan
from ...sources.base import Planning
from ...sources.kept_listing import read_listing
from ...sources.registry import source_of
from ...sources.resolve import files_now, resolve
from ...spec import Spec
from ...store import layout
from ...store.versions import FileVersion
from ...threads import threaded_where_slow
from ..listing import planning_for
from .reads import is_empty
from .today import CurrentFiles, impatient

T = TypeVar("T")
# These hold times and sizes, and say no more than the items. Format 2 also has "rules", which its number tells.
_STAMPED_OPTIONS = ("surveys", "metadata", "layouts", "rules")


class Growth(NamedTuple):
    new: list[str]
    gone: list[str]


def changed_inputs(
    spec: Spec, plan: Plan, buckets: Sequence[int] | None, today: CurrentFiles, *, saving: bool
) -> list[str]:
    """
    The files by which the plan would now be another.

    :param buckets: only for a task of these, where a look at everything would be too much
    """
    suspects = _suspects(plan, buckets, today)

    def plan_again() -> None:
        everything = _suspects(plan, None, today) | suspects
        _record(plan, everything, _stands(spec, plan, everything, saving=True))

    while suspects and (stands := _on_record(plan, suspects)) is None:
        if not saving:
            return [] if _stands(spec, plan, suspects, saving=False) else list(suspects)
        run_once(plan.root / layout.CLAIM, lambda: _on_record(plan, suspects) is not None, plan_again)
    return list(suspects) if suspects and not stands else []


def confirmed(plan: Plan) -> dict[str, list[Any]]:
    """The versions of changed files with which planning has given the same plan."""
    return _memo(plan)["same"]


def _suspects(plan: Plan, buckets: Sequence[int] | None, today: CurrentFiles) -> dict[str, list[Any]]:
    header, source = plan.header, source_of(plan.header.builder)
    inputs = plan.header.inputs if buckets is None or len(plan.header.inputs) <= FEW_INPUTS else []
    then = [FileVersion(*each) for each in inputs]
    appendix = plan.appendix() if buckets is None else {}
    then += (FileVersion(*each) for each in appendix.get("named", ()))
    then += (version for version in _listing(plan, appendix) if version.size is not None)
    known = {version.url for version in then}
    is_cut = header.spec.get("balance") == '"even"'
    if header.slices or is_cut or source.has_zips or source.is_surveyed(header.options):  # or else no item counts
        items = (item for item in _items(plan, buckets) if item.url not in known and source.file_of(item))
        read = {item.url: item for item in items if header.slices or source.plans_by(item, header.options)}
        then += (FileVersion(*item[:3]) for item in read.values())
    pairs = zip(then, threaded_where_slow(today.version, [version.url for version in then]))
    removed = {each[0] for each in inputs if each[1] is not None}
    return {
        old.url: list(now[1:4])
        for old, now in pairs
        if now and (today.differs(old, now) or (now.size is None and old.url in removed))
    }


def _listing(plan: Plan, appendix: Mapping[str, Any]) -> Iterable[FileVersion]:
    table = appendix.get("listing")
    return read_listing(plan.root / layout.TABLES / table) if table else ()


def _items(plan: Plan, buckets: Iterable[int] | None) -> Iterator[Item]:
    return (item for splits in plan.each_bucket(buckets) for listed in splits.values() for item in listed)


def _memo(plan: Plan) -> dict[str, Any]:
    with suppress(ValueError):
        found = files.read_json(plan.root / layout.TOUCHED / layout.REPLANNED)
        if found and found["plan"] == plan.header.id:
            return found
    return {"plan": plan.header.id, "same": {}, "other": {}}


def _on_record(plan: Plan, suspects: Mapping[str, list[Any]]) -> bool | None:
    memo = _memo(plan)
    if all(memo["same"].get(url) == version for url, version in suspects.items()):
        return True
    now = CurrentFiles()
    unchanged = (suspects.get(url) or list((now.version(url) or ())[1:4]) for url in memo["other"])
    return False if memo["other"] and list(unchanged) == list(memo["other"].values()) else None


def _record(plan: Plan, suspects: Mapping[str, list[Any]], stands: bool) -> None:
    memo = _memo(plan)
    memo |= {"same": suspects, "other": {}} if stands else {"other": suspects}
    (plan.root / layout.TOUCHED).mkdir(exist_ok=True)
    files.replace_json(plan.root / layout.TOUCHED / layout.REPLANNED, memo)


def _again(spec: Spec, plan: Plan, look: Callable[[Planning], T]) -> T:
    """Without the warnings that planning has given already."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with (
            formats.rules_of(plan.header.format),
            planning_for(spec, lambda count: None, plan.root, keep=False) as planning,
        ):
            return look(planning)
    finally:
        logging.disable(before)


def _stands(spec: Spec, plan: Plan, suspects: Mapping[str, list[Any]], *, saving: bool) -> bool:
    try:
        # A manifest that was signed anew gives the same plan, whose tasks need the new signatures.
        return plans_alike(spec, plan, keep_secrets=saving and not (plan.root / layout.STATS).exists())
    except SisDatasetsError:  # no harm if the sources are just gone
        return all(size is None for size, _, _ in suspects.values())


def plans_alike(spec: Spec, plan: Plan, *, keep_secrets: bool) -> bool:
    def look(planning: Planning) -> bool:
        is_same = _is_same(plan, resolve(planning), growing=True)
        if is_same and keep_secrets and "masked" in plan.header.options:
            from ...sources.speech import secrets

            secrets.copy(plan.header.options["masked"], planning.tables.parent, plan.root)
        return is_same

    return _again(spec, plan, look)


def has_other_parents(spec: Spec, plan: Plan) -> bool:
    """Whether the outputs that the rows come from have been made again."""
    with suppress(SisDatasetsError):  # they are gone, or being made
        return bool(plan.header.parents) and not _is_same(plan, _again(spec, plan, resolve), growing=False)
    return False


def _is_same(plan: Plan, found: Found, *, growing: bool) -> bool:
    """:param growing: leave out the files that have come since"""
    planned: dict[str, list[Item]] = {split: [] for split in plan.header.splits}
    for splits in plan.each_bucket():
        for split, listed in splits.items():
            planned[split] += listed
    urls = {item.url for items in planned.values() for item in items}
    then = {split: sorted(items, key=lambda item: item.number) for split, items in planned.items()}
    now = {split: [i for i in items if i.url in urls or not growing] for split, items in found.splits.items()}
    return _gist(plan.header, then) == _gist(found, {split: items for split, items in now.items() if split in then})


def _gist(of: Any, splits: Mapping[str, list[Item]]) -> str:
    """All that a header or a listing says about the rows, without the files' sizes and times."""
    options = {key: value for key, value in of.options.items() if key not in _STAMPED_OPTIONS}
    source = source_of(of.builder)

    def meaning(item: Item) -> Any:
        extra = {**item.facts, "weight": None, "files": source.files_of(item)}
        return item.url if of.parents and is_empty(item) else [item.url, sorted(extra.items())]

    items = {split: list(map(meaning, listed)) for split, listed in splits.items()}
    return json.dumps([of.builder, options, of.features, of.slices, items])


def growth(spec: Spec, plan: Plan) -> Growth:
    """The files that a fresh plan would have and this one has not, and the other way round."""
    header, source = plan.header, source_of(plan.header.builder)
    firsts = [item.url for split in header.splits for item in plan.first_files(split)]
    if header.parents or any(url.startswith("hf://") for url in [*firsts, *(each[0] for each in header.inputs)]):
        return Growth([], [])  # a repo is read at the planned commit
    if listed_then := {version.url for version in _listing(plan, plan.appendix())}:
        return _growth_of_listing(spec, plan, listed_then)

    def urls(items: Iterable[Item], inputs: Iterable[Sequence[Any]]) -> set[str]:
        own = {url for item in items for url in [*([item.url] if source.file_of(item) else ()), *source.files_of(item)]}
        return own | {each[0] for each in inputs if each[1] is not None}

    planned, listed = urls(_items(plan, None), plan.header.inputs), set[str]()
    try:
        listed = _again(impatient(spec), plan, lambda planning: files_now(planning, source))
        unlisted = planned - {each[0] for each in plan.header.inputs} if source.lists_items else set()
        if unlisted <= listed <= planned:
            return Growth([], [])
        # Planning leaves some files out on purpose, which only planning can tell.
        found = _again(impatient(spec), plan, resolve)
    except NotFound:
        return Growth([], [])
    except SisDatasetsError:  # a new file may be the cause
        return Growth(sorted(listed - planned), [])
    now = urls((item for items in found.splits.values() for item in items), found.inputs)
    unlisted_inputs = {each[0] for each in found.inputs} - listed  # cards and the like, which `changed_inputs` judges
    return Growth(
        sorted(now - planned - unlisted_inputs), sorted(planned - now - {each[0] for each in plan.header.inputs})
    )


def _growth_of_listing(spec: Spec, plan: Plan, then: set[str]) -> Growth:
    source, now = source_of(plan.header.builder), then
    try:
        now = _again(impatient(spec), plan, lambda planning: files_now(planning, source))
        # New files may be none of this output's business, such as the archive of another split.
        if now == then or _is_same(plan, _again(impatient(spec), plan, resolve), growing=False):
            return Growth([], [])
    except NotFound:
        if then.isdisjoint(now):  # the sources are spent
            return Growth([], [])
    except SisDatasetsError:  # a new file may be the cause
        pass
    return Growth(sorted(now - then), sorted(then - now))
