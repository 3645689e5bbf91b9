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


def timed(pieces, rate, container, codec, picture=False):
    """
    :param pieces: mono samples, each after the second at which they begin. Frames must divide their lengths
    :param picture: with a video stream that begins at 0
    """
    sink = io.BytesIO()
    with av.open(sink, "w", format=container) as file:
        stream = file.add_stream(codec, rate=rate, layout="mono")
        if picture:
            video = file.add_stream("mpeg4", rate=1, width=16, height=16)
            black = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")
            file.mux([*video.encode(black), *video.encode(None)])
        for start, samples in pieces:
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples).reshape(1, -1), "s16", "mono")
            frame.sample_rate, frame.pts = rate, round(start * rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return sink.getvalue()
