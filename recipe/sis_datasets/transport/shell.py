"""Users' shell commands: how they are run, and what their exit status means."""

from __future__ import annotations

import signal

from .. import formats

_LAST_SUCCEEDED = "[the last program succeeded]"


def bash(command: str) -> list[str]:
    """With pipefail, without which `curl ... | zcat` would hide that curl has failed."""
    status = f'status=$? last=${{PIPESTATUS[-1]}}; ((status && !last)) && echo "{_LAST_SUCCEEDED}" >&2; exit $status'
    return ["bash", "-o", "pipefail", "-c", f"{command}\n\n{status}"]


def has_failed(status: int, stderr: str) -> bool:
    """A program may end early because the next one has read enough, as before `head` or `sox ... trim`."""
    if formats.follows_0_2():
        return status != 0
    was_cut_short = status == 128 + signal.SIGPIPE or (_LAST_SUCCEEDED in stderr and "Broken pipe" in stderr)
    return status != 0 and not was_cut_short


def own_words(stderr: str) -> str:
    return stderr.replace(_LAST_SUCCEEDED, "").strip()
