"""Small recordings in each format, written by other people's libraries where there are any.

In episode `e`, step `n` has the state `state(e)[n]`, the action `state + 0.5`, and a picture that shows `100 * e + n`.
"""

import io
import json
import struct
import zipfile
from fractions import Fraction

import av
import google_crc32c
import h5py
import numpy as np
import zarr
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

STEPS, RATE_HZ, START_NS = 24, 20, 1_750_000_000 * 10**9
PERIOD_NS = 10**9 // RATE_HZ
JOINTS = ["shoulder", "elbow", "gripper"]
ROS1, ROS2 = get_typestore(Stores.ROS1_NOETIC), get_typestore(Stores.ROS2_HUMBLE)
VIDEO = "foxglove_msgs/msg/CompressedVideo"
ROS2.register(
    get_types_from_msg("builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format", VIDEO)
)


def state(episode, steps=STEPS):
    return (episode + np.arange(steps)[:, None] * [0.01, -0.02, 0.03]).astype(np.float32)


def picture(number):
    stripes = (number >> np.arange(16) & 1).astype(np.uint8) * 200 + 30
    return np.ascontiguousarray(np.broadcast_to(stripes.repeat(4)[None, :, None], (32, 64, 3)))


def frames(episode, steps=STEPS):
    return np.stack([picture(100 * episode + n) for n in range(steps)])


def encoded(pixels, kind="JPEG"):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, kind)
    return content.getvalue()


def h264_packets(pictures, codec="libx264"):
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width = pictures[0].shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, RATE_HZ)
    encoder.options = {
        "g": "6",
        "bf": "0",
        "x264-params": "scenecut=0",
        "x265-params": "log-level=none:bframes=0:repeat-headers=1",
    }
    packets = []
    for number, pixels in enumerate(pictures):
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24").reformat(format="yuv420p")
        frame.pts = number
        packets += encoder.encode(frame)
    return [bytes(packet) for packet in (*packets, *encoder.encode(None))]


def aloha(folder, *, jpeg=False, episodes=(0, 1), width=3):
    folder.mkdir(exist_ok=True)
    for episode in episodes:
        with h5py.File(folder / f"episode_{episode}.hdf5", "w") as file:
            file.attrs.update(sim=False, compress=jpeg)
            values = np.resize(state(episode).T, (width, STEPS)).T
            file["observations/qpos"], file["action"], pictures = values, values + 0.5, frames(episode)
            if jpeg:
                files = [encoded(pixels) for pixels in pictures]
                file["compress_len"] = [list(map(len, files))]
                pictures = np.stack([np.frombuffer(one.ljust(2000, b"\0"), np.uint8) for one in files])
            file["observations/images/top"] = pictures
    return folder


def robomimic(folder, episodes=(0, 1), **attributes):
    folder.mkdir(exist_ok=True)
    with h5py.File(folder / "demos.hdf5", "w") as file:
        settings = {"env_name": "Lift", "env_kwargs": {"control_freq": RATE_HZ, "robots": ["Panda"]}}
        file.create_group("data").attrs.update(env_args=json.dumps(settings), **attributes)
        for episode in episodes:
            demo = file.create_group(f"data/demo_{episode}")
            demo["obs/robot0_joint_pos"], demo["actions"] = state(episode), state(episode) + 0.5
            demo["obs/agentview_image"], demo["rewards"] = frames(episode), np.arange(STEPS) == STEPS - 1
        file["mask/valid"] = [b"demo_1"]
    return folder


def replay_buffer(folder, *, version=2, zipped=False, with_pictures=True, **picture_options):
    root = zarr.open_group(folder / "replay_buffer.zarr", mode="w", zarr_format=version)
    values = np.concatenate([state(0), state(1)])
    root.create_array("meta/episode_ends", data=np.array([STEPS, 2 * STEPS]))
    root.create_array("data/state", data=values, chunks=(10, 3))
    root.create_array("data/action", data=values + 0.5, chunks=(10, 3))
    if with_pictures:
        options = {"chunks": (5, 32, 64, 3), **picture_options}
        root.create_array("data/img", data=np.concatenate([frames(0), frames(1)]), **options)
    if not zipped:
        return folder / "replay_buffer.zarr"
    (folder / "zipped").mkdir()
    with zipfile.ZipFile(folder / "zipped/buffer.zarr.zip", "w") as archive:
        for path in sorted((folder / "replay_buffer.zarr").rglob("*")):
            archive.write(path, path.relative_to(folder / "replay_buffer.zarr"))
    return folder / "zipped"


def _varint(number):
    number &= 2**64 - 1
    return bytes([number & 127 | 128]) + _varint(number >> 7) if number > 127 else bytes([number])


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def tf_example(features):
    """By hand, from the protobuf wire format, so that it shares nothing with the reader."""
    entries = b""
    for name, values in features.items():
        if isinstance(values, list):
            feature = _field(1, b"".join(_field(1, item) for item in values))
        elif values.dtype.kind == "f":
            feature = _field(2, _field(1, values.astype("<f4").tobytes()))
        else:
            feature = _field(3, _field(1, b"".join(map(_varint, values.astype(np.int64).ravel().tolist()))))
        entries += _field(1, _field(1, name.encode()) + _field(2, feature))
    return _field(1, entries)


def tf_record(content):
    def checked(part):
        crc = google_crc32c.value(part)
        return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return checked(struct.pack("<Q", len(content))) + checked(content)


def rlds(folder, more=None, declared=None):
    folder.mkdir(exist_ok=True)
    records = [
        {
            "steps/observation/state": state(episode),
            "steps/action": state(episode) + 0.5,
            "steps/observation/image": [encoded(pixels, "PNG") for pixels in frames(episode)],
            "steps/is_first": np.arange(STEPS) == 0,
            "steps/language_instruction": [b"stack the cups"] * STEPS,
            **(more or {}),
        }
        for episode in (0, 1)
    ]
    (folder / "made-train.tfrecord-00000-of-00001").write_bytes(b"".join(tf_record(tf_example(r)) for r in records))
    (folder / "dataset_info.json").write_text(json.dumps({"splits": [{"name": "train", "shardLengths": ["2"]}]}))
    steps = {"sequence": {"feature": {"featuresDict": {"features": declared or {}}}}}
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": {"steps": steps}}}))
    return folder


def ros(kind, types=ROS2, **fields):
    """A message whose other fields are zero or empty."""
    kind = kind if "/msg/" in kind else kind.replace("/", "/msg/")

    def blank(node, detail):
        if node.name == "BASE":
            return "" if detail[0] == "string" else 0
        if node.name == "NAME":
            return ros(detail, types)
        (inner, name), count = detail[0], detail[1] * (node.name == "ARRAY")
        return np.zeros(count, name[0]) if inner.name == "BASE" and name[0] != "string" else []

    return types.types[kind](**{name: blank(*field) for name, field in types.fielddefs[kind][1]} | fields)


def header(time_ns, types=ROS2, frame=""):
    stamp = types.types["builtin_interfaces/msg/Time"](*divmod(int(time_ns), 10**9))
    return ros("std_msgs/Header", types, stamp=stamp, frame_id=frame)


def joint_state(time_ns, values, names=JOINTS, types=ROS2):
    position = np.asarray(values, np.float64)
    return ros("sensor_msgs/JointState", types, header=header(time_ns, types), name=list(names), position=position)


def raw_image(time_ns, pixels, encoding="rgb8", types=ROS2, **fields):
    size = {"height": pixels.shape[0], "width": pixels.shape[1], "step": pixels[0].nbytes, **fields}
    data = np.frombuffer(pixels.tobytes(), np.uint8)
    return ros("sensor_msgs/Image", types, header=header(time_ns, types), encoding=encoding, data=data, **size)


def robot_messages(episode, types=ROS2, camera="raw", steps=STEPS, start_ns=None):
    """`(topic, log time, message)`, each logged 2 ms after it was stamped."""
    packets = h264_packets(frames(episode, steps)) if camera == "h264" else None
    for n, (values, pixels) in enumerate(zip(state(episode, steps), frames(episode, steps), strict=True)):
        time_ns = (start_ns or START_NS + episode * 10**11) + n * PERIOD_NS
        messages = {
            "/joint_states": joint_state(time_ns, values, types=types),
            "/arm/command": joint_state(time_ns, values + np.float32(0.5), types=types),
        }
        if camera == "raw":
            messages["/top/image_raw"] = raw_image(time_ns, pixels, types=types)
        elif camera:
            data = np.frombuffer(packets[n] if packets else encoded(pixels), np.uint8)
            stamp = {"timestamp": header(time_ns).stamp} if packets else {"header": header(time_ns, types)}
            kind = VIDEO if packets else "sensor_msgs/CompressedImage"
            messages["/top/image_raw"] = ros(kind, types, format=camera, data=data, **stamp)
        yield from ((topic, time_ns + 2_000_000, message) for topic, message in messages.items())


def write_mcap(path, messages, compression="ZSTD", chunk_size=20_000, types=ROS2):
    path.parent.mkdir(exist_ok=True, parents=True)
    with path.open("wb") as sink:
        chunking = {"compression": CompressionType[compression]} if compression else {"use_chunking": False}
        writer, channels = McapWriter(sink, chunk_size=chunk_size, **chunking), {}
        writer.start("ros2")
        for topic, log_ns, message in messages:
            kind = message.__msgtype__
            if topic not in channels:
                schema = writer.register_schema(kind, "ros2msg", types.generate_msgdef(kind, ros_version=2)[0].encode())
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], int(log_ns), bytes(types.serialize_cdr(message, kind)), int(log_ns))
        writer.finish()
    return path


def write_bag(path, messages, *, is_ros1=False, compression=None):
    path.parent.mkdir(exist_ok=True, parents=True)
    types, writer = (ROS1, rosbag1.Writer(path)) if is_ros1 else (ROS2, rosbag2.Writer(path, version=8))
    if is_ros1:
        writer.chunk_threshold = 20_000
    if compression and is_ros1:
        writer.set_compression(writer.CompressionFormat[compression])
    elif compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, log_ns, message in messages:
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=types)
            writer.write(
                connections[topic], log_ns, (types.serialize_ros1 if is_ros1 else types.serialize_cdr)(message, kind)
            )
    return path


def bags(folder, container, camera="raw", compression=None):
    for episode in (0, 1):
        messages = robot_messages(episode, ROS1 if container == "bag" else ROS2, camera)
        if container == "mcap":
            write_mcap(folder / f"run_{episode}.mcap", messages, compression)
        else:
            name = f"run_{episode}.bag" if container == "bag" else f"run_{episode}"
            write_bag(folder / name, messages, is_ros1=container == "bag", compression=compression)
    return folder


SOURCES = {
    "aloha": aloha,
    "aloha jpeg": lambda folder: aloha(folder, jpeg=True),
    "robomimic": robomimic,
    "zarr v2": replay_buffer,
    "zarr v3 sharded": lambda folder: replay_buffer(folder, version=3, shards=(20, 32, 64, 3)),
    "zarr zip": lambda folder: replay_buffer(folder, zipped=True),
    "rlds": rlds,
    "mcap zstd": lambda folder: bags(folder, "mcap", compression="ZSTD"),
    "mcap h264": lambda folder: bags(folder, "mcap", "h264", "LZ4"),
    "mcap unchunked": lambda folder: bags(folder, "mcap", "jpeg"),
    "sqlite": lambda folder: bags(folder, "db3", "jpeg"),
    "sqlite zstd file": lambda folder: bags(folder, "db3", compression="FILE"),
    "sqlite zstd messages": lambda folder: bags(folder, "db3", compression="MESSAGE"),
    "ros1": lambda folder: bags(folder, "bag"),
    "ros1 bz2": lambda folder: bags(folder, "bag", "jpeg", "BZ2"),
    "ros1 lz4": lambda folder: bags(folder, "bag", compression="LZ4"),
}
