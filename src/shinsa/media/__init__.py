"""Frames, motion and filming conditions from video. FFmpeg and NumPy load on first use."""

from shinsa.media.frames import Frame, sample_frames
from shinsa.media.index import VideoInfo, probe_video

__all__ = ["Frame", "VideoInfo", "probe_video", "sample_frames"]
