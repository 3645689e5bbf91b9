"""The jobs that prepare a dataset: a planning task, a task per bucket, and a last check."""

from __future__ import annotations

import pathlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from sisyphus import Path, Task, gs

from .. import extend
from ..hf.hub_patch import patch_hf_hub_transient_retries
from ..spec import (
    DEFAULT_SHARD_BYTES,
    RetryPolicy,
    Spec,
    as_folders,
    byte_count,
    canonical_load_opts,
    canonical_map_opts,
    check_count,
    functions,
    make_spec,
)
from ..steps.batched import Batched
from ..steps.filter import Filter
from ..store import layout, progress
from .arguments import check_importable, hashable, known_early, resolved, thawed
from .base import SMALL, OutputJob

_AS_GIVEN = ("transform", "map_func", "map_opts", "non_hashed_map_opts")  # a function gets its tk.Path as such


def check_functions(option: str, steps: Sequence[Any]) -> Sequence[Any]:
    for step in steps:
        function = step.keep if isinstance(step, Filter) else step.function if isinstance(step, Batched) else step
        if callable(function):
            check_importable(option, function)
    return steps


class BucketJob(OutputJob):
    """A planning task, a task of the engine for each bucket, and a last check."""

    rqmt: dict[str, Any]
    mini_task = False
    concurrent: int | None = None

    def _arguments(self) -> dict[str, Any]:
        raise NotImplementedError

    def _declare_outputs(self) -> None:
        self._declare_buckets(self.concurrent)
        self.out_stats = self.output_path(layout.STATS)

    def _check(self) -> None:
        make_spec(**{"path": "delayed", **known_early(self._arguments())})

    def _spec(self) -> Spec:
        patch_hf_hub_transient_retries()
        return make_spec(**{k: thawed(v) if k in _AS_GIVEN else resolved(v) for k, v in self._arguments().items()})

    def tasks(self) -> Iterator[Task]:
        yield Task("plan", resume="plan", rqmt=SMALL, mini_task=True)
        buckets = [[bucket] for bucket in range(self.concurrent or 1)]
        yield Task("run", resume="run", rqmt=self.rqmt, args=buckets, mini_task=self.mini_task)
        yield Task("finish", resume="finish", rqmt=SMALL, mini_task=True)

    def plan(self) -> None:
        from ..engine import job, reloading

        with self._explained():
            spec = self._spec()
            if spec.has_users_code:
                reloading.note_setup(self._output, gs.BASE_DIR, gs.WORK_DIR)
            job.get_ready(job.start(spec, self._output))

    def run(self, bucket: int = 0) -> None:
        from ..engine import job

        with self._explained():
            spec = self._spec()
            workers = job.workers_for(spec, cpus=self._granted("cpu") or 1, gpus=self._granted("gpu"))
            job.run(job.start(spec, self._output, [bucket], workers), [bucket])

    def finish(self) -> None:
        from ..engine import job

        with self._explained():
            job.finish(job.start(self._spec(), self._output, []))

    def _folders(self) -> list[str]:
        output = str(self._output)
        return [f"{output}/{layout.bucket_name(i, self.concurrent)}" for i in range(self.concurrent or 1)]

    def path_available(self, path: Path) -> bool:
        """A finished bucket can be used while the others still run."""
        name = pathlib.PurePosixPath(path.path).parts[0]
        if layout.BUCKET_NAME.fullmatch(name) and layout.is_finished(self._output / name):
            return True
        return super().path_available(path)

    def completed_fraction(self) -> float:
        return sum(map(progress.fraction_of, self._folders())) / (self.concurrent or 1)

    def info(self) -> str | None:
        beats = {folder: progress.read(folder) for folder in self._folders()}
        states = [progress.state_of(folder, beat) for folder, beat in beats.items()]
        if set(states) == {"waiting"}:
            return None
        counts = ", ".join(f"{states.count(state)} {state}" for state in progress.STATES if state in states)
        return f"{self.completed_fraction():.0%}, buckets: {counts}"


class TransformAndMapHuggingFaceDatasetJob(BucketJob):
    """
    Loads a dataset, transforms and maps it, and writes it as `datasets.load_from_disk` folders. With `concurrent`,
    each task-array index prepares its own bucket of the files into its own ``out_dirs[i]``. Every task resumes.
    """

    _unhashed = (
        "non_hashed_load_dataset_opts",
        "non_hashed_map_opts",
        "on_error",
        "max_bad_rows",
        "retry",
        "source_cache",
        "source_cache_size",
        "connections",
        "reuse",
    )

    # For a job that was pickled without them.
    connections: int | None = None
    reuse: Any = None

    # Every option that is added later belongs here, with the value that keeps the earlier behaviour.
    __sis_hash_exclude__: dict[str, Any] = {
        "name": None,
        "load_dataset_opts": {},
        "transform": [],
        "transform_scope": "bucket",
        "map_func": [],
        "map_opts": {},
        "num_shards": None,
        "max_shard_size": DEFAULT_SHARD_BYTES,
        "concurrent": None,
        "balance": "round_robin",
        "max_files": None,
        "version": None,
    }

    def __init__(
        self,
        path: Any,
        name: str | None = None,
        *,
        load_dataset_opts: Mapping[str, Any] | None = None,
        non_hashed_load_dataset_opts: Mapping[str, Any] | None = None,
        transform: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
        transform_scope: str | None = None,
        map_func: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
        map_opts: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None = None,
        non_hashed_map_opts: Mapping[str, Any] | None = None,
        num_shards: int | Mapping[str, int] | None = None,
        max_shard_size: int | str | None = None,
        concurrent: int | None = None,
        balance: str = "round_robin",
        max_files: int | None = None,
        on_error: str = "fail",
        max_bad_rows: int | float | None = None,
        retry: RetryPolicy | None = None,
        source_cache: str | Path | None = None,
        source_cache_size: int | str | None = None,
        connections: int | None = None,
        reuse: Any = None,
        version: Any = None,
    ) -> None:
        """
        :param path: a Hub repo, a builder's name with ``data_files``, a folder, a file, a URL, a saved dataset,
            or an earlier job's `out_dirs` or `out_dir`
        :param name: the dataset's config
        :param load_dataset_opts: as for `datasets.load_dataset`; ``features`` may be a function
        :param non_hashed_load_dataset_opts: the same, for ``token``, ``storage_options`` and the like
        :param transform: a function or a list of them, from a dataset to a dataset
        :param transform_scope: ``"rows"`` if it works row by row and so needs no staging, or ``"bucket"`` if it is
            meant to select or number rows within each bucket
        :param map_func: as for `datasets.Dataset.map`, or a list of row functions
        :param map_opts: as for `datasets.Dataset.map`, or a function of the dataset that returns them
        :param non_hashed_map_opts: the same, for ``num_proc`` and the like
        :param num_shards: per bucket and split, or a dict by split
        :param max_shard_size: instead of `num_shards`; 500MB by default
        :param concurrent: the number of buckets. With None there is one, in `out_dir`
        :param balance: ``"round_robin"`` for ``files[i::concurrent]``, ``"size"`` for near-equal bytes, or ``"even"``,
            which also cuts inside files
        :param max_files: for a trial run, the first files of each split
        :param on_error: ``"fail"``, or ``"skip"`` to record bad rows and go on
        :param max_bad_rows: a count, or a fraction (0.01 by default), past which a bucket fails
        :param retry: how long to ride out network faults
        :param source_cache: a folder of checked source files, which jobs and colleagues can share
        :param source_cache_size: its limit, such as ``"2TB"``
        :param connections: the parallel requests of one task
        :param reuse: an earlier job's `out_dirs` or `out_dir`, to take the rows of unchanged items from
        :param version: another value makes a new job, such as after the sources or the code have changed
        """
        super().__init__()
        self.path = path
        self.name = name
        self.load_dataset_opts = load_dataset_opts
        self.non_hashed_load_dataset_opts = non_hashed_load_dataset_opts
        self.transform = transform
        self.transform_scope = transform_scope
        self.map_func = map_func
        self.map_opts = map_opts
        self.non_hashed_map_opts = non_hashed_map_opts
        self.num_shards = num_shards
        self.max_shard_size = max_shard_size
        self.concurrent = concurrent
        self.balance = balance
        self.max_files = max_files
        self.on_error = on_error
        self.max_bad_rows = max_bad_rows
        self.retry = retry
        self.source_cache = source_cache
        self.source_cache_size = source_cache_size
        self.connections = connections
        self.reuse = reuse
        check_count("concurrent", concurrent)
        self._check()

        self.rqmt = {"cpu": 16, "mem": 16, "time": 12}

        self._declare_outputs()

    def _arguments(self) -> dict[str, Any]:
        hashed = [name for name in TransformAndMapHuggingFaceDatasetJob.__sis_hash_exclude__ if name != "version"]
        return {
            name: getattr(self, name) for name in ("path", *hashed, *TransformAndMapHuggingFaceDatasetJob._unhashed)
        }

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        args = {key: value for key, value in parsed_args.items() if key not in cls._unhashed}
        if isinstance(args["path"], Mapping):
            args["path"] = as_folders(args["path"])
        if isinstance(args["path"], extend.Source):
            check_importable("path", args["path"])
        for option in ("transform", "map_func"):
            args[option] = check_functions(option, functions(option, args.get(option)))
        load = args["load_dataset_opts"] = canonical_load_opts(args.get("load_dataset_opts") or {})
        args["name"] = load.pop("name", args.get("name"))
        if callable(args.get("map_opts")):
            check_importable("map_opts", args["map_opts"])
        else:
            args["map_opts"] = canonical_map_opts(args.get("map_opts") or {})
        if isinstance(size := args.get("max_shard_size") or DEFAULT_SHARD_BYTES, int | str):
            args["max_shard_size"] = byte_count("max_shard_size", size)
        if not args["transform"] or args.get("transform_scope") is None:
            args["transform_scope"] = "bucket"
        return super().hash(hashable(args))


class DownloadAndPrepareHuggingFaceDatasetJob(BucketJob):
    """`datasets.load_dataset(...).save_to_disk(out_dir)`, in one resumable pass."""

    _unhashed = ("token", "trust_remote_code", "time_rqmt", "mem_rqmt", "cpu_rqmt", "mini_task")
    __sis_hash_exclude__ = {"name": None, "data_files": None, "revision": None, "split": None, "version": None}

    def __init__(
        self,
        path: str | Path,
        name: str | None = None,
        *,
        data_files: Any = None,
        revision: str | None = None,
        split: str | None = None,
        token: str | bool | None = None,
        trust_remote_code: bool | None = None,
        time_rqmt: float = 1,
        mem_rqmt: float = 2,
        cpu_rqmt: int = 2,
        mini_task: bool = True,
        version: Any = None,
    ) -> None:
        """
        :param path: as for `TransformAndMapHuggingFaceDatasetJob`
        :param name: the dataset's config
        :param data_files: as for `datasets.load_dataset`
        :param revision: a branch, tag or commit of a Hub repo
        :param split: one split; without it the output is a `DatasetDict`
        :param token: better left to `HF_TOKEN`, since Sisyphus stores all arguments
        :param trust_remote_code: accepted for older configs; loading scripts are never run
        :param time_rqmt: hours
        :param mem_rqmt: GB
        :param cpu_rqmt: CPUs
        :param mini_task: run on the local engine
        :param version: another value makes a new job
        """
        super().__init__()
        self.path = path
        self.name = name
        self.data_files = data_files
        self.revision = revision
        self.split = split
        self.token = token
        self.trust_remote_code = trust_remote_code
        self._check()

        self.rqmt = {"cpu": cpu_rqmt, "mem": mem_rqmt, "time": time_rqmt}
        self.mini_task = mini_task

        self.out_dir = self.output_path("dataset", directory=True)
        self.out_stats = self.output_path(layout.STATS)

    def _arguments(self) -> dict[str, Any]:
        options = {
            name: getattr(self, name) for name in ("data_files", "revision", "split", "token", "trust_remote_code")
        }
        return {"path": self.path, "name": self.name, "load_dataset_opts": options}

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash(
            hashable(canonical_load_opts({k: v for k, v in parsed_args.items() if k not in cls._unhashed}))
        )
