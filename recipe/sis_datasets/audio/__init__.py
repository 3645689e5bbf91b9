"""Audio without torch: decoding with soundfile, and `Transcode` as a ready `map_func`."""

from .transcode import Transcode

__all__ = ["Transcode"]

Transcode.__module__ = __name__
