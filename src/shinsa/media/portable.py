"""Converts a video to a format that browsers and models accept, within a size limit."""

from pathlib import Path

from shinsa.core import Media
from shinsa.media.cache import get_or_compute
from shinsa.media.encoder import extract_clip
from shinsa.media.index import probe_video

MAX_TRANSCODE_SECONDS = 600
"""Longer videos are not transcoded, because that decodes the whole file."""


def to_portable_video(video: Media, max_bytes: int, cache: Path | None = None) -> Media | None:
    """Returns `video` if compatible, or else a downscaled 2 fps copy. None if neither fits in `max_bytes`."""
    info = probe_video(video)
    is_compatible = video.mime_type in ("video/mp4", "video/webm") and info.codec in ("h264", "vp8", "vp9", "av1")
    if is_compatible and (video.size or 0) <= max_bytes:
        return video
    if info.duration > MAX_TRANSCODE_SECONDS:
        return None
    transcoded = get_or_compute(
        cache, video, "copy-2", bytes, lambda: extract_clip(video, 0, info.duration).read() or b""
    )
    return Media.from_bytes(transcoded, "video/mp4") if len(transcoded) <= max_bytes else None
