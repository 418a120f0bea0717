"""Opens a video file, without following its external references."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import TYPE_CHECKING

from shinsa.core import InputError, Media, Message

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

MAX_PIXELS = 8192 * 4352
MAX_HOURS = 24

# Exclude playlists and concat scripts, which would make FFmpeg open other files and URLs.
_CONTAINER_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf", "protocol_whitelist": "none"}


class DamagedVideoError(InputError):
    """The file is a video, but part of its content cannot be read."""


def get_display_name(media: Media) -> str:
    return PurePath(media.uri).name if media.uri else "the video"


@contextmanager
def open_video(media: Media) -> Iterator[tuple[InputContainer, VideoStream]]:
    import av

    name = get_display_name(media)
    try:
        if (file := media.open()) is None:
            raise InputError(
                Message(t"{media.uri}: Shinsa does not fetch videos from URLs. Download the file and pass its path.")
            )
        with file, av.open(file, "r", container_options=_CONTAINER_OPTIONS) as container:
            cover_art = av.stream.Disposition.attached_pic
            stream = next((s for s in container.streams.video if not s.disposition & cover_art), None)
            if stream is None:
                if container.streams.audio:
                    raise InputError(Message(t"{name}: has an audio stream but no video stream."))
                raise InputError(Message(t"{name}: has no video stream."))
            if stream.cctx is None:
                raise InputError(Message(t"{name}: FFmpeg has no decoder for its codec. Transcode it to H.264."))
            if stream.cctx.width * stream.cctx.height > MAX_PIXELS:
                raise InputError(
                    Message(t"{name}: {stream.cctx.width}x{stream.cctx.height} is larger than the limit of 8K.")
                )
            stream.cctx.options = {"max_pixels": str(MAX_PIXELS)}
            yield container, stream
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(Message(t"{name}: cannot be read: {error.strerror}.")) from None
    except av.FFmpegError, OSError:
        raise build_unreadable_error(media) from None


def build_unreadable_error(media: Media) -> InputError:
    name = get_display_name(media)
    return InputError(Message(t"{name}: is damaged, truncated, or not a video (mp4, mov, webm, mkv, avi, mts, wmv)."))


def build_damage_error(media: Media, time: float | None = None) -> DamagedVideoError:
    """Returns the error for a truncated or corrupt video. `time` is the position of the damage, in seconds."""
    name = get_display_name(media)
    if time is None:
        return DamagedVideoError(Message(t"{name}: is truncated or corrupt. Copy it from the camera again."))
    return DamagedVideoError(
        Message(t"{name}: is truncated or corrupt near {time:.1f} s. Copy it from the camera again.")
    )


def build_concatenation_error(media: Media) -> DamagedVideoError:
    name = get_display_name(media)
    return DamagedVideoError(
        Message(t"{name}: contains several concatenated files, which only MTS allows. Join them in a video editor.")
    )
