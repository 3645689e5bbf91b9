"""Sisyphus settings: this machine, or Slurm with USE_SLURM=1."""

import os

from sis_datasets.environment import keep_environment

# Sisyphus cleans the workers' environment. This keeps tokens, caches, proxies, certificates and PATH.
keep_environment(globals())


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
