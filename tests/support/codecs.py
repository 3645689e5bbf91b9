"""Audio in the codecs that soundfile cannot write."""

import io

import av
import numpy as np

KINDS = {
    "m4a": ("ipod", "aac"),
    "mp4": ("mp4", "aac"),
    "aac": ("adts", "aac"),
    "webm": ("webm", "libopus"),
    "alac": ("ipod", "alac"),
}


def encoded(samples, rate, container, codec, **options):
    """:param samples: int16 of shape (frames, channels)"""
    sink, layout = io.BytesIO(), ("mono", "stereo")[samples.shape[1] - 1]
    with av.open(sink, "w", format=container, options=options) as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples).reshape(1, -1), "s16", layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return sink.getvalue()
