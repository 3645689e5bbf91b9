"""What a repair will do, so that it can be shown before it is done."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ... import files
from ...store import layout


@dataclass
class Repair:
    steps: list[tuple[str, Callable[[], object]]] = field(default_factory=list)
    left: list[str] = field(default_factory=list)  # what no step mends
    rerun: str | None = None
    stamp: str = field(default_factory=lambda: f"{time.strftime('%Y%m%d-%H%M%S')}-{files.unique()[:4]}")

    def set_aside(self, folder: Path, name: str) -> None:
        if os.path.lexists(folder / name):
            target = folder / layout.SET_ASIDE / self.stamp / name
            self.steps.append((f"move {folder / name} to {target.parent}", partial(_move, folder / name, target)))


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.rename(source, target)
