"""
Speech corpora that are a manifest and recordings.

A file per format turns manifests into entries, which planning stores as a `table`, grouped by recording. A task reads
its recordings' part of that table, and the workers are `loading` their audio.
"""

from ..base import Builder
from .formats import BlissManifests, Kaldi, Lhotse, Nemo

SOURCES: dict[str, Builder] = {source.name: source for source in (Kaldi(), BlissManifests(), Lhotse(), Nemo())}
