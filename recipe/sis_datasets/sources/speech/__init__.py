"""
Speech corpora that are a manifest and recordings.

A file per format turns manifests into entries, and `corpora` does so for a download or a folder of transcripts.
Planning stores them as a `table`, grouped by recording. A task reads its recordings' part of that table, and the
workers are `loading` their audio.
"""

from ..base import Builder
from .corpora.source import CORPORA
from .formats import BlissManifests, Kaldi, Lhotse, Nemo

SOURCES: dict[str, Builder] = {
    **CORPORA,
    **{source.name: source for source in (Kaldi(), BlissManifests(), Lhotse(), Nemo())},
}
