"""Runs and measures whole processes. It imports nothing large, since a child inherits its parent's peak memory."""

import ast
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("BENCHMARK_DATA", HERE / "data"))
QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_HUB_DISABLE_XET": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
os.environ.update(
    QUIET, HF_HOME=str(DATA / "home"), HF_ENDPOINT="http://127.0.0.1:9", PYTHONPATH=f"{HERE}:{HERE.parent / 'tests'}"
)


def source(name: str) -> Path:
    if not (DATA / name).exists():
        shutil.rmtree(draft := DATA / f"{name}.draft", ignore_errors=True)
        subprocess.run([sys.executable, HERE / "inputs.py", name, draft], check=True)
        draft.rename(DATA / name)
    return DATA / name


def fresh(name: str = "out") -> Path:
    shutil.rmtree(DATA / name, ignore_errors=True)
    (DATA / name).mkdir(parents=True)
    os.sync()
    return DATA / name


def measured(command: list, status: int = 0) -> dict[str, float]:
    """Seconds, CPU seconds, the largest process's peak MB, and MB written."""
    with open(DATA / "last.log", "w") as log:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, start_new_session=True)
        _, code, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
    process.returncode = os.waitstatus_to_exitcode(code)
    if process.returncode != status:
        raise RuntimeError(f"{command} ended with {process.returncode}:\n{(DATA / 'last.log').read_text()[-2000:]}")
    return {
        "wall": wall,
        "cpu": usage.ru_utime + usage.ru_stime,
        "memory": usage.ru_maxrss / 1e3,
        "written": usage.ru_oublock * 512 / 1e6,
    }


@contextmanager
def hub(folder: Path, **options: float) -> Iterator[dict]:
    """The tests' loopback Hub in a process of its own. The dict gets its counts when the block ends."""
    code = f"""
import sys
from support.hub import Hub
with Hub({str(folder)!r}, **{options}) as hub:
    print(hub.url, flush=True)
    sys.stdin.read()
    print(dict(hub.counts, sent=sum(hub.sent.values()), files=len(hub.sent)))
"""
    counts: dict = {}
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        before, os.environ["HF_ENDPOINT"] = os.environ["HF_ENDPOINT"], server.stdout.readline().strip()
        try:
            yield counts
        finally:
            os.environ["HF_ENDPOINT"] = before
            counts.update(ast.literal_eval(server.communicate()[0]))
