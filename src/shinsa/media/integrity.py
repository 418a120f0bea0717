"""Compares a file with the sizes that its container declares, which FFmpeg's demuxers do not enforce."""

import os
import struct
from typing import BinaryIO, Literal

Defect = Literal["damaged", "concatenated"]

_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_PACKET_PREFIX = b"\x82\0\0"
_MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")
_TS_SYNC_BYTE = 0x47
_HEADER_BYTES = 65_536
_MAX_BOX_COUNT = 1_000_000


def find_defect(file: BinaryIO, format_name: str) -> Defect | None:
    """Returns the defect in the structure of `file`, if any. `format_name` is FFmpeg's demuxer name."""
    file_size = file.seek(0, os.SEEK_END)
    match format_name.partition(",")[0]:
        case "mov":
            return _check_mov(file, file_size)
        case "matroska":
            return _check_matroska(file, file_size)
        case "avi":
            return _check_avi(file, file_size)
        case "asf":
            return _check_asf(file, file_size)
        case "mpegts":
            return _check_mpegts(file, file_size)
    return None


def _read_at(file: BinaryIO, position: int, length: int) -> bytes:
    file.seek(position)
    return file.read(length)


def _check_mov(file: BinaryIO, file_size: int) -> Defect | None:
    position, has_movie_box = 0, False
    for _ in range(_MAX_BOX_COUNT):
        size, box_type, large_size = struct.unpack(">I4sQ", _read_at(file, position, 16).ljust(16, b"\0"))
        if box_type == b"ftyp" and has_movie_box:
            return "concatenated"
        has_movie_box |= box_type == b"moov"
        if (size := large_size if size == 1 else size) < 8:
            break
        if (position := position + size) > file_size:
            # Some cameras append a trailer that is not a box.
            return "damaged" if box_type in (b"mdat", b"moov", b"moof") else None
    return None


def _check_avi(file: BinaryIO, file_size: int) -> Defect | None:
    position = 0
    while (header := _read_at(file, position, 12)).startswith(b"RIFF"):
        if position and header.endswith(b"AVI "):
            return "concatenated"
        size = int.from_bytes(header[4:8], "little")
        # A streaming muxer leaves the size at 0xFFFFFFFF.
        if size != 0xFFFFFFFF and position + 8 + size > file_size:
            return "damaged"
        position += 8 + size + size % 2
    return None


def _check_matroska(file: BinaryIO, file_size: int) -> Defect | None:
    header = _read_at(file, 0, _HEADER_BYTES)
    start = header.find(_MATROSKA_SEGMENT_ID) + 4
    if not 4 <= start < len(header):
        return None
    length = 9 - header[start].bit_length()
    unknown_size = (1 << 7 * length) - 1
    size = int.from_bytes(header[start : start + length]) & unknown_size
    return None if size == unknown_size else _check_declared_size(file, file_size, start + length + size)


def _check_asf(file: BinaryIO, file_size: int) -> Defect | None:
    header = _read_at(file, 0, _HEADER_BYTES)
    properties = header.partition(_ASF_FILE_PROPERTIES_GUID)[2].ljust(80, b"\0")
    declared_size, packet_count, flags, packet_size = struct.unpack_from("<24xQ8xQ24xII", properties)
    # The broadcast flag marks the size and the count as invalid.
    if flags & 1 or not packet_size:
        return None
    start = int.from_bytes(header[16:24], "little") + 50
    positions = range(start, min(file_size, start + packet_count * packet_size), packet_size)
    if len({_read_at(file, position, 3) == _ASF_PACKET_PREFIX for position in positions}) > 1:
        return "damaged"
    return _check_declared_size(file, file_size, declared_size)


def _check_declared_size(file: BinaryIO, file_size: int, declared_size: int) -> Defect | None:
    if declared_size > file_size:
        return "damaged"
    return "concatenated" if declared_size and _read_at(file, declared_size, 4) == _read_at(file, 0, 4) else None


def _check_mpegts(file: BinaryIO, file_size: int) -> Defect | None:
    """Checks that the file ends with two complete packets: plain, with a timecode prefix, or with a parity suffix."""
    tail = _read_at(file, max(0, file_size - 408), 408).rjust(408, b"\0")
    sync_offsets = ((-188, -376), (-188, -380), (-204, -408))
    return None if any(tail[a] == tail[b] == _TS_SYNC_BYTE for a, b in sync_offsets) else "damaged"
