"""Worker processes. They are forked, so functions need not be picklable and see what the recipe has set up.

Forking beside running threads can deadlock. So one server process is forked while no thread of ours runs,
and that server forks each worker, also the replacement of one that crashed.
"""

from __future__ import annotations

import ctypes
import math
import os
import pickle
import signal
import socket
import struct
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NoReturn

import pyarrow as pa

from .. import chance
from ..errors import FunctionError

Serve = Callable[[Any, int], Any]  # a request and the worker's rank
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
)
_PR_SET_PDEATHSIG = 1
_NUMBER = struct.Struct("q")


def granted_cpus() -> int:
    """The CPUs that this process may really use."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        counts.append(math.ceil(int(quota) / int(period)))
    with suppress(KeyError, ValueError):
        counts.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    return max(min(counts), 1)


class WorkerDied(Exception):
    def __init__(self, status: int) -> None:
        code = os.waitstatus_to_exitcode(status)
        self.killed = code == -signal.SIGKILL
        how = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit status {code}"
        super().__init__(
            f"the worker process died with {how}" + (", which usually means out of memory" if self.killed else "")
        )


class ProcessPool:
    """:param salt: tells the workers' random numbers from those of any other pool"""

    def __init__(self, serve: Serve, threads: int, salt: object = None) -> None:
        self._control, theirs = socket.socketpair()
        self._lock = threading.Lock()
        self._workers: dict[int, tuple[socket.socket, int]] = {}
        sys.stdout.flush()
        sys.stderr.flush()
        parent = os.getpid()
        self._server = os.fork()
        if not self._server:
            self._control.close()
            _child(parent, lambda: _fork_server(theirs, serve, threads, salt))
        theirs.close()

    def call(self, rank: int, request: Any) -> Any:
        """Each rank is called from one thread."""
        if rank not in self._workers:
            ours, theirs = socket.socketpair()
            for end in (ours, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
            with theirs:
                self._workers[rank] = ours, self._ask(rank, [theirs.fileno()])
        channel, pid = self._workers[rank]
        try:
            _send(channel, request)
            return _receive(channel)
        except (EOFError, ConnectionError):
            del self._workers[rank]
            channel.close()
            raise WorkerDied(self._ask(pid, [])) from None

    def _ask(self, number: int, descriptors: list[int]) -> int:
        try:
            with self._lock:
                socket.send_fds(self._control, [_NUMBER.pack(number)], descriptors)
                return _NUMBER.unpack(_read(self._control, _NUMBER.size))[0]
        except (EOFError, OSError):
            raise FunctionError("the process that starts the workers has died") from None

    def close(self) -> None:
        if self._control.fileno() < 0:
            return
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        with suppress(ChildProcessError):
            os.waitpid(self._server, 0)
        self._control.close()
        for channel, _ in list(self._workers.values()):
            channel.close()


class SpareWorkers:
    """For shortcuts. A call that fails gives None: its caller then does the work, and tells what is wrong."""

    def __init__(self, work: Callable[[Any], Any], count: int) -> None:
        def serve(request: Any, rank: int) -> Any:
            with suppress(Exception):
                return work(request)
            return None

        self._pool, self._idle = ProcessPool(serve, 1), SimpleQueue[int]()
        for rank in range(count):
            self._idle.put(rank)

    def call(self, request: Any) -> Any:
        """From any thread."""
        rank = self._idle.get()
        try:
            return self._pool.call(rank, request)
        except WorkerDied:
            return None
        finally:
            self._idle.put(rank)

    def close(self) -> None:
        self._pool.close()


def _child(parent: int, run: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # A time limit signals every process. A worker that died first would make it look like an error.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        if os.getppid() == parent:
            run()
        status = 0
    except SystemExit as exit:
        status = exit.code if isinstance(exit.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _fork_server(control: socket.socket, serve: Serve, threads: int, salt: object) -> None:
    """A number with a socket asks for a worker of that rank; one without, for that process's exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if the caller ignores it, no exit status could be had
    workers, server = set(), os.getpid()
    forks: Counter[int] = Counter()  # by rank
    with suppress(OSError):
        while (request := socket.recv_fds(control, _NUMBER.size, 1))[0]:
            (number,) = _NUMBER.unpack(request[0])
            if not request[1]:
                workers.discard(number)
                control.sendall(_NUMBER.pack(os.waitpid(number, 0)[1]))
                continue
            if not forks:  # only now, since it takes a while and some passes need no worker
                _limit_threads(threads)
            with socket.socket(fileno=request[1][0]) as channel:
                channel.set_inheritable(False)
                forks[number] += 1
                own_salt = salt and (salt, number, forks[number])
                if not (pid := os.fork()):
                    control.close()
                    _child(server, lambda: _work(channel, serve, number, own_salt))  # noqa: B023
            workers.add(pid)
            control.sendall(_NUMBER.pack(pid))
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    for pid in workers:
        os.waitpid(pid, 0)


def _limit_threads(threads: int) -> None:
    import threadpoolctl

    for name in _THREAD_VARIABLES:
        given = os.environ.get(name, "")
        os.environ[name] = str(min(int(given), threads) if given.isdigit() and int(given) else threads)
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    pa.set_cpu_count(threads)
    # A pool that the parent has used lost its threads in the fork, and would wait for them forever.
    threadpoolctl.threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _work(channel: socket.socket, serve: Serve, rank: int, salt: object) -> None:
    if salt:
        chance.reseed(salt)
    with suppress(EOFError, ConnectionError), chance.in_users_forks():
        while True:
            reply = serve(_receive(channel), rank)
            sys.stdout.flush()
            sys.stderr.flush()
            _send(channel, reply)


def _send(channel: socket.socket, value: Any) -> None:
    large: list[pickle.PickleBuffer] = []
    data = pickle.dumps(value, 5, buffer_callback=large.append)
    parts = [memoryview(data), *(buffer.raw() for buffer in large)]
    channel.sendall(struct.pack(f"{len(parts) + 1}q", len(parts), *map(len, parts)))
    for part in parts:
        if len(part):
            channel.sendall(part)


def _receive(channel: socket.socket) -> Any:
    (count,) = _NUMBER.unpack(_read(channel, _NUMBER.size))
    data, *large = (_read(channel, size) for size in struct.unpack(f"{count}q", _read(channel, 8 * count)))
    return pickle.loads(data, buffers=large)


def _read(channel: socket.socket, size: int) -> memoryview:
    view, at = memoryview(pa.allocate_buffer(size)).cast("B") if size else memoryview(bytearray()), 0
    while at < size:
        if not (count := channel.recv_into(view[at:], 0, socket.MSG_WAITALL)):
            raise EOFError
        at += count
    return view
