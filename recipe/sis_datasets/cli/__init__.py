"""The `sis-datasets` command. Exit status: 0 fine, 1 failure or damage, 2 wrong call."""

from __future__ import annotations

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence

from ..errors import SisDatasetsError, SpecError
from . import adding, exporting, inspecting, reporting, running, selecting


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="sis-datasets", description="Prepare large Hugging Face datasets in resumable, concurrent buckets."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (running, selecting, adding, inspecting, reporting, exporting):
        module.add_commands(commands)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # transcripts, in a terminal that cannot show them
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("sis_datasets").setLevel(logging.INFO)
    try:
        status = args.command(args) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (SisDatasetsError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, SpecError) else 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
