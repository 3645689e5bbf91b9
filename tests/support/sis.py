"""Runs configs under the real Sisyphus."""

import importlib.util
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from .data import ROOT, environment


def _find():
    if found := importlib.util.find_spec("sisyphus"):
        return Path(found.origin).parents[1]
    folder = Path(shutil.which("sis") or "/").resolve().parent
    return folder if (folder / "sisyphus" / "job.py").exists() else None


HOME = _find()
needs_sisyphus = pytest.mark.skipif(not HOME, reason="Sisyphus is neither importable nor on PATH as `sis`")


def _find_i6_core():
    if found := importlib.util.find_spec("i6_core"):
        return Path(found.origin).parent
    return HOME.with_name("i6_core") if HOME and HOME.with_name("i6_core").is_dir() else None


I6_CORE = _find_i6_core()
needs_i6_core = pytest.mark.skipif(not I6_CORE, reason="i6_core is neither importable nor beside Sisyphus's clone")
WITHOUT_RETURNN = "import sys; sys.modules['returnn'] = None\n"  # as in a manager that lacks it

QUICK = """
WAIT_PERIOD_JOB_FS_SYNC = WAIT_PERIOD_JOB_CLEANUP = WAIT_PERIOD_MTIME_OF_INPUTS = 0
WAIT_PERIOD_BETWEEN_CHECKS, WAIT_PERIOD_CACHE = 0.3, 0.5
PLOGGING_UPDATE_FILE_PERIOD, PLOGGING_INTERVAL = 1, 0.5
DEFAULT_ENVIRONMENT_KEEP |= {"CALLS", "PILL", "DELAY", "HF_ENDPOINT", "HF_HOME", "PYTHONPATH"}
"""
LOCAL = """
def engine():
    from sisyphus.localengine import LocalEngine

    return LocalEngine(cpus=64, mem=256)
"""
# The manager otherwise looks at a task's state only every ten seconds.
EAGER = LOCAL.replace(
    "return",
    "import sisyphus.task as t\n    t.Task.state = lambda s, e, i=None, force=False: s._get_state(e, i)\n    return",
)


class Setup:
    def __init__(self, folder, config=None, settings=LOCAL):
        self.folder = folder
        for name in ("work", "config", "recipe"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "settings.py").write_text(settings + QUICK)
        if config:
            head = "from sisyphus import tk\nfrom sis_datasets.jobs import *\nfrom support import functions\n"
            (folder / "config" / "main.py").write_text(head + textwrap.dedent(config))

    def _environment(self, more):
        return environment(PYTHONPATH=f"{ROOT / 'tests'}:{HOME}", **more)

    def start(self, config="config/main.py", *flags, **env):
        sis = [str(HOME / "sis")] if (HOME / "sis").exists() else ["-m", "sisyphus"]
        with open(self.folder / "manager.log", "w") as log:
            self.manager = subprocess.Popen(
                [sys.executable, *sis, "manager", "-r", "-io", *flags, config],
                cwd=self.folder, env=self._environment(env), stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )  # fmt: skip
        return self.manager

    def wait(self, seconds=300):
        try:
            self.manager.wait(seconds)
        finally:
            self.stop()
        return self.logs()

    def stop(self):
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(self.manager.pid).children(recursive=True), self.manager]:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)

    def run(self, *args, **env):
        self.start(*args, **env)
        return self.wait()

    def logs(self):
        paths = [self.folder / "manager.log", *self.folder.glob("work/**/log.*.[0-9]")]
        return "\n".join(re.sub(r"\x1b\[[\d;]*m", "", path.read_text(errors="replace"))[-3000:] for path in paths)

    def job(self, name="TransformAndMap"):
        (found,) = [path for path in self.folder.glob(f"work/sis_datasets/jobs/{name}*") if "cleared" not in path.name]
        return found

    def output(self, name):
        assert (self.folder / "output" / name).exists(), self.logs()
        return self.folder / "output" / name

    def jobs_that_wrote(self, mark):
        """The classes of those with a file that holds `mark`. A link belongs to a preparing job if that has it too."""
        owners = {}
        for path in sorted(self.folder.glob("work/**/*"), key=lambda path: "/TransformAndMap" in str(path)):
            if path.is_file() and not path.is_symlink() and mark in path.read_bytes():
                owners[path.stat().st_ino] = re.search(r"/(\w+Job\w*)\.\w{12}/", str(path))[1]
        return set(owners.values())

    def python(self, code, **env):
        result = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(code)],
            cwd=self.folder,
            env=self._environment(env),
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout + result.stderr


def example_setup(folder, *corpora, segments=8):
    """A copy of examples/sisyphus, with these corpora of tones."""
    ignore = shutil.ignore_patterns("work", "output", "corpus", "tones", "voice", "i6_core")
    shutil.copytree(ROOT / "examples/sisyphus", folder, dirs_exist_ok=True, ignore=ignore)
    for name in corpora:
        runpy.run_path(str(ROOT / "examples/make_speech_corpus.py"))["make_speech_corpus"](folder / name, segments)
    return Setup(folder, settings=(folder / "settings.py").read_text())
