"""Peak memory of `convert` on one large bag, and on one a tenth its size."""

import argparse
import shutil
from pathlib import Path

import numpy as np
from common import REGRASP, WORK, measured, print_table, save
from mcap.writer import CompressionType, Writer
from rosbags.typesys import Stores, get_typestore

from regrasp.sim.arm_dataset import record

SEED, CAMERA_HZ, JOINT_HZ, SIZE = 0, 30, 500, (640, 480)
TYPES = get_typestore(Stores.ROS2_HUMBLE)
JOINTS = [f"joint{number}" for number in range(7)]


def message(kind, time_ns, **fields):
    stamp = TYPES.types["builtin_interfaces/msg/Time"](*divmod(time_ns, 10**9))
    return TYPES.types[f"sensor_msgs/msg/{kind}"](TYPES.types["std_msgs/msg/Header"](stamp, ""), **fields)


def moments():
    """Two raw colour cameras with sensor noise and a depth camera, with joint states and commands."""
    random = np.random.default_rng(SEED)
    drawn = [(v // 2 + random.integers(0, 8, v.shape, np.uint8)) for v in record(SEED, size=SIZE).cameras.values()]
    frame = 0
    for tick in range(10**9):
        time_ns = 1_750_000_000 * 10**9 + tick * 10**9 // JOINT_HZ
        angles = np.sin(tick / JOINT_HZ + np.arange(7))
        for topic in ("/joint_states", "/joint_commands"):
            yield (
                topic,
                time_ns,
                message("JointState", time_ns, name=JOINTS, position=angles, velocity=angles, effort=angles),
            )
        if tick * CAMERA_HZ >= frame * JOINT_HZ:
            front, wrist = (pictures[frame % len(pictures)] for pictures in drawn)
            for topic, encoding, pixels in (
                ("/front", "rgb8", front),
                ("/wrist", "rgb8", wrist),
                ("/depth", "16UC1", front[:, :, 0] * np.uint16(9)),
            ):
                size = {"height": SIZE[1], "width": SIZE[0], "step": pixels[0].nbytes, "is_bigendian": 0}
                yield (
                    topic,
                    time_ns,
                    message("Image", time_ns, encoding=encoding, data=pixels.ravel().view(np.uint8), **size),
                )
            frame += 1


def write_bag(path, size_bytes):
    partial = path.with_suffix(".partial")
    with partial.open("wb") as sink:
        writer, channels = Writer(sink, compression=CompressionType.NONE), {}
        writer.start("ros2")
        for topic, time_ns, content in moments():
            kind = content.__msgtype__
            if topic not in channels:
                schema = writer.register_schema(kind, "ros2msg", TYPES.generate_msgdef(kind, ros_version=2)[0].encode())
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], time_ns + 10**6, bytes(TYPES.serialize_cdr(content, kind)), time_ns)
            if sink.tell() >= size_bytes:
                break
        writer.finish()
    partial.rename(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=float, default=10)
    parser.add_argument("--work", type=Path, default=WORK / "bag")
    parser.add_argument("--to", default="lerobot-v3")
    options, runs = parser.parse_args(), []
    options.work.mkdir(parents=True, exist_ok=True)
    for size_gb in (options.gb / 10, options.gb):
        source, copy = options.work / f"{size_gb:g}.mcap", options.work / "copy"
        if not source.exists():
            write_bag(source, size_gb * 1e9)
        shutil.rmtree(copy, ignore_errors=True)
        peak = measured([*REGRASP, "convert", source, copy, "--to", options.to, "--workers", "2"])["peak_mb"]
        runs.append({"bag_gb": size_gb, "peak_mb": peak})
        assert (copy / "meta/provenance.json").exists()
    print_table(["Bag, GB", "Peak, MB"], [run.values() for run in runs])
    save("bag", runs[-1], [SEED], to=options.to, runs=runs)


if __name__ == "__main__":
    main()
