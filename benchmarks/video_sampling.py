"""Times frame sampling against a full decode, and measures memory on an hour of 1080p video.

    python benchmarks/video_sampling.py [--minutes 10] [--frames 32] [--key-interval 60]

The videos are synthetic: ten seconds of a moving, noisy image, whose packets are repeated. Each measurement runs
in a separate process. Peak memory is read as Linux reports it.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np

from shinsa.core import Media
from shinsa.media import sample_frames
from shinsa.media.conditions import detect_conditions

FPS, SECONDS = 30, 10


def write_seed_video(path: Path, key_interval: int) -> None:
    rng = np.random.default_rng(0)
    background = rng.integers(30, 220, (1620 // 12, 2880 // 12), np.uint8).repeat(12, 0).repeat(12, 1)
    with av.open(str(path), "w") as output:
        options = {"preset": "veryfast", "x264-params": f"keyint={key_interval}:scenecut=0"}
        stream = output.add_stream("libx264", FPS, options, width=1920, height=1080, bit_rate=6_000_000)
        for number in range(FPS * SECONDS):
            planes = background[:, 2 * number : 2 * number + 1920] + rng.integers(0, 6, (1620, 1920), np.uint8)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        output.mux(stream.encode(None))


def repeat_video(seed: Path, path: Path, minutes: int) -> None:
    with av.open(str(path), "w") as output:
        for repeat_index in range(minutes * 60 // SECONDS):
            with av.open(str(seed)) as source:
                video = source.streams.video[0]
                stream = output.streams.video[0] if repeat_index else output.add_stream_from_template(video)
                offset = round(repeat_index * SECONDS / float(video.time_base))
                for packet in source.demux(video):
                    if packet.dts is not None:
                        packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                        output.mux(packet)


def run_operation(operation: str, path: Path, frame_count: int) -> int:
    if operation == "full decode":
        with av.open(str(path)) as container:
            container.streams.video[0].cctx.thread_type = "AUTO"
            return sum(1 for _ in container.decode(video=0))
    video = Media.from_file(path, "video/mp4")
    if operation == "conditions":
        return len(detect_conditions(video))
    return len(sample_frames(video, frame_count))


def measure_operation(operation: str, path: Path, frame_count: int) -> dict[str, float]:
    command = [sys.executable, __file__, "--task", operation, "--video", str(path), "--frames", str(frame_count)]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    print(
        f"{path.stem}, {operation}: {result['wall']:.1f} s, {result['cpu']:.1f} s of CPU, {result['mb']:.0f} MB",
        flush=True,
    )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    parser.add_argument("--frames", type=int, default=32)
    parser.add_argument("--key-interval", type=int, default=60, help="frames; phones use 30 to 60, and x264 250")
    parser.add_argument("--task", help=argparse.SUPPRESS)
    parser.add_argument("--video", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.task:
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        run_operation(options.task, options.video, options.frames)
        # getrusage would include the memory of the parent process, which ran an encoder.
        megabytes = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
        print(
            json.dumps(
                {"wall": time.perf_counter() - wall_start, "cpu": time.process_time() - cpu_start, "mb": megabytes}
            )
        )
        return
    with tempfile.TemporaryDirectory() as directory:
        seed, short, hour = (Path(directory, f"{name}.mp4") for name in ("seed", f"{options.minutes} min", "60 min"))
        write_seed_video(seed, options.key_interval)
        repeat_video(seed, short, options.minutes)
        sampled, full = (
            measure_operation(operation, short, options.frames) for operation in ("sampling", "full decode")
        )
        print(f"{full['wall'] / sampled['wall']:.1f}x faster, {full['cpu'] / sampled['cpu']:.1f}x less CPU")
        repeat_video(seed, hour, 60)
        for operation in ("sampling", "conditions"):
            measure_operation(operation, hour, options.frames)


if __name__ == "__main__":
    main()
