"""Sisyphus settings: this machine, or Slurm with USE_SLURM=1."""

import os


def engine():
    from sisyphus.engine import EngineSelector
    from sisyphus.localengine import LocalEngine
    from sisyphus.simple_linux_utility_for_resource_management_engine import (
        SimpleLinuxUtilityForResourceManagementEngine as Slurm,
    )

    if os.environ.get("USE_SLURM") != "1":
        return LocalEngine(cpus=max(os.cpu_count() or 1, 4), mem=64)
    engines = {"short": LocalEngine(cpus=2, mem=8), "long": Slurm(default_rqmt={"cpu": 1, "mem": 1, "time": 1})}
    return EngineSelector(engines, default_engine="long")


# Sisyphus cleans the workers' environment. These reach them all the same.
DEFAULT_ENVIRONMENT_KEEP |= {  # noqa: F821 - Sisyphus runs this file among its own settings
    "HF_ENDPOINT",
    "HF_HOME",
    "HF_HUB_OFFLINE",
    "HF_TOKEN",
    "http_proxy",
    "https_proxy",
    "no_proxy",
}
