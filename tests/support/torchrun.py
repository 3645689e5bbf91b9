import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from .data import environment


@contextmanager
def torchrun(ranks, *command, cwd):
    """Ranks on loopback, which log to torchrun.log. All that still run when the block ends get a ``kill -9``."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    with open(cwd / "torchrun.log", "w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "torch.distributed.run", *options, *map(str, command)],
            cwd=cwd, env=environment(GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES=""), stdout=log, stderr=log,
        )  # fmt: skip
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [process, *psutil.Process(process.pid).children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()
