"""Steps of `map_func` that run models over speech, and score what they hear."""

from .error_rate import ErrorRate, normalized
from .segment import Segment
from .transcribe import Transcribe

__all__ = ["ErrorRate", "Segment", "Transcribe", "normalized"]

# Jobs are hashed and pickled with these modules, so the private layout must not show.
ErrorRate.__module__ = Segment.__module__ = Transcribe.__module__ = normalized.__module__ = __name__
