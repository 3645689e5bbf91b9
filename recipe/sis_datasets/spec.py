"""What to prepare, frozen and checked."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Set
from dataclasses import astuple, dataclass, field, fields
from functools import cached_property
from pathlib import PurePath
from typing import Any

from . import extend, formats
from .describe import Description, digest, is_features, name_of
from .errors import SpecError
from .reach import Reach
from .reach.accidents import SteadyState
from .traits import CutsRecordings, Selects, StatesTypes, TakesBatches

DEFAULT_SHARD_BYTES = 500_000_000
DEFAULT_BAD_FRACTION = 0.01
DEFAULTS = "the default arguments of a lambda or nested function"  # a key of the identity

# These say how to reach the data or how fast to go, and never change the rows.
ACCESS_OPTS = ("token", "storage_options", "num_proc", "cache_dir", "keep_in_memory", "trust_remote_code")
_GENERAL_OPTS = ("data_files", "data_dir", "split", "revision", "features", "columns", "streaming")
_MAP_TUNING = ("num_proc", "desc", "writer_batch_size", "keep_in_memory", "load_from_cache_file")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


@dataclass(frozen=True)
class RetryPolicy:
    """
    How long to go on after a transient fault. All values are seconds.

    :param max_wait: the longest pause between two tries, unless the server asks for more
    :param give_up_after: fail once no new byte has arrived for this long
    :param stall_timeout: a connection or command that is silent for this long counts as dropped
    """

    max_wait: float = 30.0
    give_up_after: float = 900.0
    stall_timeout: float = 60.0

    def __post_init__(self) -> None:
        if not all(isinstance(v, int | float) and v >= 0 for v in astuple(self)) or not self.stall_timeout:
            raise SpecError(f"{self}: the values are seconds and not negative, and stall_timeout is above 0")


@dataclass(frozen=True)
class Access:
    """How sources are reached."""

    retry: RetryPolicy = RetryPolicy()
    token: str | bool | None = field(default=None, repr=False)
    storage_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    cache: str | None = None
    cache_bytes: int | None = None
    connections: int | None = None  # parallel requests of one task; None leaves it to the transport


@dataclass(frozen=True)
class MapOptions:
    """The options of `Dataset.map` that change the result, and `format`."""

    batched: bool = False
    batch_size: int | None = 1000
    drop_last_batch: bool = False
    remove_columns: tuple[str, ...] = ()
    input_columns: tuple[str, ...] | None = None
    with_indices: bool = False
    with_rank: bool = False
    fn_kwargs: Mapping[str, Any] = field(default_factory=dict)
    features: Any = None
    try_original_type: bool = True
    format: str | None = None

    @classmethod
    def parse(cls, options: Mapping[str, Any], functions: int, batched_steps: int = 0) -> MapOptions:
        given = canonical_map_opts(options)
        known = [f.name for f in fields(cls)]
        if unknown := sorted(given.keys() - known):
            raise SpecError(f"map_opts: {', '.join(unknown)} cannot be honoured. The options are {', '.join(known)}")
        if (size := given.get("batch_size")) is not None and not isinstance(size, int):
            raise SpecError(f"map_opts: batch_size must be a whole number or None, not {size!r}")
        if size is not None and size <= 0:
            given["batch_size"] = None
        if given.get("format") not in (None, "arrow", "numpy", "pandas", "torch"):
            raise SpecError(f"map_opts: format must be arrow, numpy, pandas or torch, not {given['format']!r}")
        single = [key for key in ("batched", "input_columns", "with_indices", "format") if given.get(key)]
        if functions > 1 and single:
            raise SpecError(f"map_opts: {', '.join(single)} needs a single map_func, not a list")
        needy = [key for key in ("fn_kwargs", "input_columns", "with_indices", "with_rank") if given.get(key)]
        if batched_steps and not functions and single:
            raise SpecError(f"map_opts: {', '.join(single)} does not apply to Batched or Transcribe. Leave it out")
        if not functions and not batched_steps and needy:
            raise SpecError(f"map_opts: {', '.join(needy)} needs a map_func")
        return cls(**given)

    @property
    def exact_batches(self) -> bool:
        """Whether batches must run across files, which takes staging."""
        return self.batched and (self.batch_size is None or self.drop_last_batch)


@dataclass(frozen=True, repr=False)  # it may hold signed URLs, and Sisyphus prints variables with a traceback
class Spec:
    path: str
    more_paths: tuple[str, ...]  # where `path` is the first of several outputs or buckets
    name: str | None
    load_opts: Mapping[str, Any]
    transforms: tuple[Callable[..., Any], ...]
    transform_scope: str | None  # None is "bucket", without leave to depend on the bucketing
    map_funcs: tuple[Callable[..., Any], ...]
    map_opts: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
    num_shards: int | Mapping[str, int] | None
    shard_bytes: int
    concurrent: int | None
    balance: str
    max_files: int | None
    skip_bad_rows: bool
    max_bad_rows: int | float
    access: Access
    num_proc: int | None
    unhashed_map_opts: Mapping[str, Any]
    reuse: tuple[str, ...] = ()  # the folders of an earlier output
    adds_columns: bool = False  # the result is a view of `paths`
    source: extend.Source | None = None  # `path` is then its class's name

    @property
    def buckets(self) -> int:
        return self.concurrent or 1

    @property
    def paths(self) -> tuple[str, ...]:
        return self.path, *self.more_paths

    @property
    def source_options(self) -> dict[str, Any]:
        """Those of `load_dataset_opts` that belong to one kind of source."""
        return {key: value for key, value in self.load_opts.items() if key not in _GENERAL_OPTS}

    @cached_property
    def path_columns(self) -> list[str]:
        """The columns that a function will open as files if they hold text."""
        return self._columns_named("column")

    @cached_property
    def duration_columns(self) -> list[str]:
        """The columns of seconds that a function makes."""
        return self._columns_named("duration_column")

    def _columns_named(self, attribute: str) -> list[str]:
        """As `Transcode` has them. A user's object may have such an attribute with another meaning."""
        names = (getattr(function, attribute, None) for function in self.callables)
        return [name for name in names if isinstance(name, str)]

    @cached_property
    def _described(self) -> tuple[dict[str, str], Description]:
        with formats.rules_of_0_2():
            return self._describe(Description())

    def _describe(self, description: Description) -> tuple[dict[str, str], Description]:
        options: dict[str, Any] = {
            "path": self.paths if self.more_paths else self.path,
            "name": self.name,
            "source": self.source,
            **{f"load_dataset_opts[{key!r}]": value for key, value in self.load_opts.items()},
            "transform": self.transforms or None,
            "transform_scope": (self.transform_scope or "bucket") if self.transforms else None,
            "map_func": self.map_funcs or None,
            "num_shards": self.num_shards,
            "max_shard_size": self.shard_bytes,
            "concurrent": self.concurrent,
            "balance": self.balance,
            "max_files": self.max_files,
            "adding columns": self.adds_columns or None,
        }
        if callable(self.map_opts):
            options["map_opts"] = self.map_opts
        else:
            options |= {f"map_opts[{k!r}]": v for k, v in canonical_map_opts(self.map_opts).items()}
        for key, value in self.unhashed_map_opts.items():
            description.text(value)  # for the functions inside; a path in fn_kwargs may differ between runs
            if key != "fn_kwargs":
                options[f"map_opts[{key!r}]"] = value
        identity = {key: description.text(value) for key, value in options.items() if value is not None}
        if description.bound_defaults:
            identity[DEFAULTS] = description.text(description.bound_defaults)
        return identity, description

    @cached_property
    def identity(self) -> dict[str, str]:
        """The options that decide the rows, as text without secrets."""
        return self._describe(Description(SteadyState()))[0]

    @property
    def early_identity(self) -> dict[str, str]:
        """As formats 1 and 2 have it, with all attributes of the user's objects."""
        return self._described[0]

    @property
    def code(self) -> dict[str, str]:
        """A digest of each function's code."""
        return self._described[1].code

    @cached_property
    def _roles(self) -> dict[str, Description]:
        """The transforms, a user's source, and all other functions."""
        others = self.map_funcs, self.map_opts, self.unhashed_map_opts, self.load_opts.get("features")
        roles = {"transform": Description(), "map_func": Description()}
        with formats.rules_of_0_2():
            roles["transform"].text(self.transforms)
            roles["map_func"].text(others)
            for options in (self.unhashed_map_opts, {} if callable(self.map_opts) else self.map_opts):
                (given := Description()).text(options.get("fn_kwargs"))
                roles["map_func"].arguments |= given.strings
            if self.source is not None:
                roles.setdefault("source", Description()).text(self.source)
        return roles

    @cached_property
    def code_details(self) -> dict[str, str]:
        """By role, the digest by which format 2 knows the code."""
        return {
            role: digest(repr([sorted(set(found.details)), [each._version() for each in found.versioned]]).encode())
            for role, found in self._roles.items()
        }

    @cached_property
    def reach(self) -> dict[str, Reach]:
        """By role, all that the functions use of the user's own code."""
        found = {role: Reach() for role in self._roles}
        removed = set() if callable(self.map_opts) else set(self.map_options().remove_columns)
        for role, description in self._roles.items():
            found[role].add(description.met)
            if role != "source":  # what that opens is noted as it reads
                found[role].add_arguments(description)
            found[role].versioned += description.versioned
            found[role].strings |= description.strings - removed if found[role].parts else set()
        return found

    @property
    def has_users_code(self) -> bool:
        return bool(self.code or self.callables) or self.source is not None

    @property
    def stages_bucket(self) -> bool:
        """Whether a transform wants to see the whole bucket."""
        return bool(self.transforms) and self.transform_scope != "rows"

    @property
    def goes_by_rows(self) -> bool:
        """Whether what the functions make of a row depends on that row alone."""
        options = self.map_options()
        return not options.batched and not options.with_indices

    @property
    def callables(self) -> list[Any]:
        """The callable objects anywhere in the arguments, such as a `Lookup` inside a `partial`."""
        return self._described[1].callables

    def map_options(self, dataset: Any = None) -> MapOptions:
        given = self.map_opts(dataset) if callable(self.map_opts) else self.map_opts
        return MapOptions.parse(
            {**_mapping("map_opts", given), **self.unhashed_map_opts},
            sum(not isinstance(f, Selects | extend.Step | TakesBatches | CutsRecordings) for f in self.map_funcs),
            sum(isinstance(f, TakesBatches) for f in self.map_funcs),
        )


def make_spec(
    path: Any,
    name: str | None = None,
    *,
    load_dataset_opts: Mapping[str, Any] | None = None,
    non_hashed_load_dataset_opts: Mapping[str, Any] | None = None,
    transform: Any = None,
    transform_scope: str | None = None,
    map_func: Any = None,
    map_opts: Any = None,
    non_hashed_map_opts: Mapping[str, Any] | None = None,
    num_shards: int | Mapping[str, int] | None = None,
    max_shard_size: int | str | None = None,
    concurrent: int | None = None,
    balance: str = "round_robin",
    max_files: int | None = None,
    on_error: str = "fail",
    max_bad_rows: int | float | None = None,
    retry: RetryPolicy | None = None,
    source_cache: Any = None,
    source_cache_size: int | str | None = None,
    connections: int | None = None,
    reuse: Any = None,
    **unknown: Any,
) -> Spec:
    """Check the job's arguments. Nothing is read, so this also runs when a config is loaded."""
    if unknown:
        raise SpecError(
            f"unknown argument {', '.join(unknown)}. Options of load_dataset, such as split and data_files,"
            " go into load_dataset_opts"
        )
    if num_shards is not None and max_shard_size is not None:
        raise SpecError("give either num_shards or max_shard_size, not both")
    source = path if isinstance(path, extend.Source) else None
    expected = "a repo, a builder's name, a local path, a job's out_dirs or an instance of extend.Source"
    paths = _folders("path", path if source is None else name_of(source), expected)
    for count in num_shards.values() if isinstance(num_shards, Mapping) else [num_shards]:
        check_count("num_shards", count)
    check_count("concurrent", concurrent)
    check_count("max_files", max_files)
    check_count("connections", connections)
    check_choice("transform_scope", transform_scope, None, "bucket", "rows")
    check_choice("balance", balance, "round_robin", "size", "even")
    check_choice("on_error", on_error, "fail", "skip")
    if source_cache_size is not None and source_cache is None:
        raise SpecError("source_cache_size needs a source_cache")
    if retry is not None and type(retry).__name__ != "RetryPolicy":
        raise SpecError(f"retry must be a RetryPolicy, not {retry!r}")

    load = {
        **_mapping("load_dataset_opts", load_dataset_opts),
        **_mapping("non_hashed_load_dataset_opts", non_hashed_load_dataset_opts),
    }
    reach = {key: load.pop(key, None) for key in ACCESS_OPTS}
    if name is not None and load.get("name", name) != name:
        raise SpecError(f"name={name!r} contradicts load_dataset_opts['name']={load['name']!r}")
    name = load.pop("name", name)
    load = canonical_load_opts(load)
    _check_load_opts(load, concurrent)

    unhashed = _mapping("non_hashed_map_opts", non_hashed_map_opts)
    fixed = {} if callable(map_opts) else _mapping("map_opts", map_opts)
    num_proc = unhashed.get("num_proc") or fixed.get("num_proc") or reach["num_proc"]
    check_count("num_proc", num_proc)
    spec = Spec(
        path=paths[0],
        more_paths=paths[1:],
        name=name,
        load_opts=load,
        transforms=functions("transform", transform),
        transform_scope=transform_scope,
        map_funcs=functions("map_func", map_func),
        map_opts=map_opts if callable(map_opts) else fixed,
        num_shards=num_shards,
        shard_bytes=DEFAULT_SHARD_BYTES if max_shard_size is None else byte_count("max_shard_size", max_shard_size),
        concurrent=concurrent,
        balance=balance,
        max_files=max_files,
        skip_bad_rows=on_error == "skip",
        max_bad_rows=_budget(max_bad_rows),
        access=Access(
            retry=retry or RetryPolicy(),
            token=reach["token"],
            storage_options=reach["storage_options"] or {},
            cache=None if source_cache is None else os.path.abspath(os.path.expanduser(source_cache)),
            cache_bytes=None if source_cache_size is None else byte_count("source_cache_size", source_cache_size),
            connections=connections,
        ),
        num_proc=num_proc,
        unhashed_map_opts={key: value for key, value in unhashed.items() if key not in _MAP_TUNING},
        reuse=() if reuse is None else _folders("reuse", reuse, "an earlier output"),
        source=source,
    )
    if sum(isinstance(function, CutsRecordings) for function in spec.map_funcs) > 1:
        raise SpecError("map_func may have one Segment. To cut segments again, give their output to another job")
    if not callable(map_opts):
        spec.map_options()
    return spec


def canonical_load_opts(options: Mapping[str, Any]) -> dict[str, Any]:
    """One spelling for one meaning. Job hashes are made of this, so it must never change."""
    load = {k: _plain_paths(v) for k, v in options.items() if k not in ACCESS_OPTS and (v is not None or k == "header")}
    if load.get("streaming") is False:
        del load["streaming"]
    if "split" in load and type(load["split"]).__name__ == "NamedSplit":
        load["split"] = str(load["split"])
    if "columns" in load:
        load["columns"] = _listed(load["columns"])
    if isinstance(given := load.get("data_files"), dict):
        splits = {split: _listed(patterns) for split, patterns in given.items()}
        load["data_files"] = splits["train"] if list(splits) == ["train"] else splits
    elif given is not None:
        load["data_files"] = _listed(given)
    return load


def canonical_map_opts(options: Mapping[str, Any]) -> dict[str, Any]:
    """As `canonical_load_opts`."""
    defaults = vars(MapOptions())
    given = {k: v for k, v in options.items() if k not in _MAP_TUNING and (v is not None or k == "batch_size")}
    given |= {key: tuple(_listed(given[key])) for key in given.keys() & {"remove_columns", "input_columns"}}
    return {key: value for key, value in given.items() if key not in defaults or value != defaults[key]}


def as_folders(dirs: Any) -> list[Any]:
    """A job's `out_dirs`, one folder, or a list of these, as a list of folders. Sisyphus's delayed values stay such."""
    if isinstance(dirs, str | os.PathLike) or hasattr(dirs, "is_set"):
        return [dirs]
    if not isinstance(dirs, Mapping | list | tuple) or not dirs:
        raise SpecError(f"expected an output's folder, a job's out_dirs or a list of these, not {dirs!r:.80}")
    listed = [dirs[key] for key in sorted(dirs)] if isinstance(dirs, Mapping) else dirs
    return [folder for each in listed for folder in as_folders(each)]


def _folders(option: str, value: Any, expected: str) -> tuple[str, ...]:
    listed = [value[key] for key in sorted(value)] if isinstance(value, Mapping) else _listed(value)
    if not listed or not all(isinstance(each, str | os.PathLike) and os.fspath(each) for each in listed):
        raise SpecError(f"{option} must be {expected}, not {value!r}")
    return tuple(map(os.fspath, listed))


def _listed(value: Any) -> list[Any]:
    if isinstance(value, Set):
        return sorted(value)
    return list(value) if isinstance(value, list | tuple) else [value]


def byte_count(option: str, value: int | str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]i?|)b?", str(value).strip().lower())
    if not found or (count := int(float(found[1]) * _UNITS[found[2]])) < 1:
        raise SpecError(f"{option} must be a size such as 500MB or 2GiB, not {value!r}")
    return count


def functions(option: str, value: Any) -> tuple[Callable[..., Any], ...]:
    listed = () if value is None else tuple(value) if isinstance(value, list | tuple) else (value,)
    steps = (extend.Step, TakesBatches, CutsRecordings, StatesTypes)
    if classes := [each for each in listed if isinstance(each, type) and issubclass(each, steps)]:
        raise SpecError(f"{option} takes an instance of a Step, as in {classes[0].__name__}()")
    if not all(map(callable, listed)):
        raise SpecError(f"{option} must be a function or a list of functions, not {value!r}")
    return listed


def check_count(option: str, value: Any) -> None:
    if value is not None and (type(value) is not int or value < 1):
        raise SpecError(f"{option} must be a whole number of at least 1, or None, not {value!r}")


def check_choice(option: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise SpecError(f"{option} must be {' or '.join(map(repr, choices))}, not {value!r}")


def _mapping(option: str, value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise SpecError(f"{option} must be a dict, not {value!r}")
    return dict(value or {})


def _plain_paths(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if type(value) in (list, tuple):
        return type(value)(map(_plain_paths, value))
    if isinstance(value, dict) and not is_features(value):
        return {key if type(key) is int else str(key): _plain_paths(item) for key, item in value.items()}
    return value


def _check_load_opts(load: dict[str, Any], concurrent: int | None) -> None:
    if "split" in load:
        if isinstance(load["split"], list | tuple | dict):
            raise SpecError("split must be one name, or several joined as in 'train+dev'. Without it you get all")
        load["split"] = str(load["split"])
        if "[" in load["split"] and concurrent is not None:
            raise SpecError(
                f"split={load['split']!r}: a slice cannot be cut into buckets. Use max_files for a trial run"
            )
    if "columns" in load and not load["columns"]:
        raise SpecError("columns is empty. Leave it out to read all columns")


def _budget(value: int | float | None) -> int | float:
    if value is None:
        return DEFAULT_BAD_FRACTION
    if (type(value) is int and value >= 0) or (type(value) is float and 0 <= value <= 1):
        return value
    raise SpecError(f"max_bad_rows must be a count, or a fraction from 0.0 to 1.0, not {value!r}")
