"""Runs the code blocks of a page as a reader would."""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from .data import environment

_BLOCK = re.compile(r"^(<!-- varies -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    varies: bool  # what it prints depends on timing
    language: str
    text: str

    def save(self, folder):
        """A Python block names its file in its first line."""
        path = folder / re.match(r"# (\S+\.py)\n", self.text)[1]
        path.parent.mkdir(exist_ok=True)
        path.write_text(self.text)

    def commands(self):
        """Of a console block, each with what it is shown to print."""
        return [tuple(part.split("\n", 1)) for part in re.split(r"^\$ ", self.text, flags=re.MULTILINE)[1:]]


def blocks_of(page):
    return [Block(bool(mark), language, text) for mark, language, text in _BLOCK.findall(page.read_text())]


def is_like(shown, printed):
    """Three dots stand for any text."""
    return re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL) is not None


class Shell:
    def __init__(self, folder, **variables):
        self.folder, self._where = folder, folder / ".where"
        self._environment = environment(**variables)
        self._environment["PATH"] = f"{Path(sys.executable).parent}:{self._environment['PATH']}"

    def run(self, command):
        """Its exit status, and all that it prints. A `cd` lasts."""
        script = f"exec 2>&1\n{command}\nstatus=$?; pwd >{self._where}; exit $status"
        done = subprocess.run(["bash", "-c", script], cwd=self.folder, env=self._environment, stdout=-1, text=True)
        self.folder = Path(self._where.read_text().strip())
        return done.returncode, done.stdout
