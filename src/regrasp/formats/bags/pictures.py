"""Images and video inside messages. They stay in the bag until they are asked for.

Raw pictures may be RGB, BGR, mono, depth, YUV 4:2:2, NV12, NV21, NV24 or Bayer. Video is read from its first key frame,
and may have no B-frames.
"""

import base64
import io
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from regrasp.files.damage import damaged
from regrasp.formats.bags.containers import MessagePlace, Topic, read_message
from regrasp.formats.bags.decoding import UndecodableError, decoder_for, fields_of
from regrasp.model.files import File
from regrasp.video.container import MAX_PIXELS
from regrasp.video.decode import IMAGE_ERRORS, open_image
from regrasp.video.elementary import mux_packets, to_rgb
from regrasp.video.stills import image_format, plain_image

VIDEO_CODECS = {"h264": "h264", "h265": "hevc", "hevc": "hevc", "av1": "av1", "vp9": "vp9"}
_CHANNELS = {"mono": 1, "bayer": 1, "rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4}
_MOSAICS = {"yuv422": "uyvy422", "uyvy": "uyvy422", "yuv422_yuy2": "yuyv422", "yuyv": "yuyv422"}
_DEPTH_HEADER = struct.Struct("<iff")

Source = tuple[File, File | None]
"""A bag's file, with its write-ahead log."""


@dataclass(frozen=True, eq=False, slots=True)
class PictureMessage:
    """An image or a packet of video. It goes by the fields, so that custom and JSON messages count too.

    Attributes:
        kind: `image`, or a video codec.
        encoding: The `format` of a compressed picture, or the `encoding` of a raw one.
        step: The bytes in a row of a raw picture. Like its size, this is unchecked until it is decoded.
    """

    kind: str
    is_compressed: bool
    encoding: str
    data: Any
    height: Any
    width: Any
    step: Any
    is_bigendian: Any

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> "PictureMessage | None":
        if "data" not in fields or not isinstance(encoding := fields.get("format", fields.get("encoding")), str):
            return None
        codec = re.split(r"[;_]", encoding.lower().replace(".", "").removeprefix("libx").removeprefix("h").strip())[0]
        video, is_compressed = VIDEO_CODECS.get(codec) or VIDEO_CODECS.get(f"h{codec}"), "format" in fields
        if not (video or is_compressed or {"width", "height"} <= fields.keys()):
            return None
        return cls(
            video or "image",
            is_compressed,
            encoding,
            *map(fields.get, ("data", "height", "width", "step", "is_bigendian")),
        )

    @property
    def depth_unit(self) -> str | None:
        """If it is depth: ROS has metres in floats, and millimetres in 16 bits."""
        if self.encoding.startswith(("32FC1", "64FC1")):
            return "m"
        return "mm" if self.encoding.startswith(("16UC1", "mono16")) else None

    def payload(self) -> bytes:
        try:
            if isinstance(self.data, int):
                raise TypeError
            return base64.b64decode(self.data) if isinstance(self.data, str) else bytes(self.data)
        except (ValueError, TypeError) as error:
            raise UndecodableError("its data is no bytes") from error

    def image(self) -> bytes:
        content = self.payload()
        try:
            return _compressed(content, self.encoding) if self.is_compressed else plain_image(_pixels(self, content))
        except (TypeError, KeyError, struct.error, *IMAGE_ERRORS) as error:
            raise UndecodableError(f"a picture does not match its size or encoding ({str(error)[:80]})") from error


@dataclass(frozen=True, eq=False)
class CameraMessages:
    """The messages of one camera. Each row of `places` is a number in `sources`, then a `MessagePlace`."""

    topic: Topic
    sources: Sequence[Source]
    places: NDArray[np.int64]

    def image(self, number: int) -> bytes:
        """Empty if the message holds no picture, so that the gate names that frame."""
        try:
            return self._message(number).image()
        except UndecodableError:
            return b""

    def write_video(self, codec: str, rate_hz: float, sink: IO[bytes]) -> None:
        try:
            packets = (self._message(number).payload() for number in range(len(self.places)))
            mux_packets(packets, codec, rate_hz, sink)
        except (UndecodableError, ValueError) as error:
            raise damaged(self.sources[0][0], f"the video of {self.topic.name} cannot be decoded") from error

    def _message(self, number: int) -> PictureMessage:
        source, *place = self.places[number].tolist()
        file, log = self.sources[source]
        content = read_message(file, log, MessagePlace(*place))
        if (message := PictureMessage.parse(fields_of(decoder_for(self.topic)(content)) or {})) is None:
            raise UndecodableError("the message holds no picture")
        return message


def _compressed(content: bytes, declared: str) -> bytes:
    if "compressedDepth" in declared and not image_format(content):
        (_, scale, shift), content = _DEPTH_HEADER.unpack_from(content), content[_DEPTH_HEADER.size :]
        if declared.startswith("32FC1") and image_format(content):  # Stored as quantised inverse depth.
            codes = np.asarray(Image.open(io.BytesIO(content), formats=["PNG"]), np.float32)
            with np.errstate(divide="ignore", invalid="ignore"):
                return plain_image(np.where(codes > 0, scale / (codes - shift), np.nan))
    if not image_format(content) and not content.startswith(b"BM"):
        raise UndecodableError(f"its format, {declared[:40]}, is not supported")
    if "compressed rgb" in declared:  # OpenCV took RGB for its own BGR, so the file has red and blue swapped.
        image = open_image(content)
        return plain_image(np.asarray(image.convert("RGB"))[:, :, ::-1])
    if (mosaic := re.match(r"bayer_(rggb|bggr|gbrg|grbg)8;", declared)) and (image := open_image(content)).mode == "L":
        return plain_image(to_rgb(np.asarray(image), mosaic[0].rstrip(";"), image.height))  # It is compressed as grey.
    return content


def _pixels(message: PictureMessage, content: bytes) -> NDArray[Any]:
    encoding, height, width = message.encoding, int(message.height), int(message.width)
    if not 0 < height * width <= MAX_PIXELS or height < 0:
        raise ValueError(f"{width} x {height}")
    if encoding.lower() in ("nv12", "nv21", "nv24"):  # Rows of brightness, then of colour.
        count = height * 3 if encoding.endswith("24") else height * 3 // 2
        step = max(int(message.step or 0), width)
        step = step if step * count <= len(content) else width
        luma, chroma = np.split(np.frombuffer(content, np.uint8, step * count), [step * height])
        wider = 1 + encoding.endswith("24")
        chroma = chroma.reshape(-1, step * wider)[:, : width * wider].reshape(-1, width)
        return to_rgb(np.vstack([luma.reshape(-1, step)[:, :width], chroma]), encoding.lower(), height)
    named = re.fullmatch(r"(mono|rgba?|bgra?|bayer)(?:(?<=bayer)_(?:rggb|bggr|gbrg|grbg))?(8|16)", encoding)
    plain = f"{named[2]}UC{_CHANNELS[named[1]]}" if named else "8UC2" if encoding in _MOSAICS else encoding
    if not (match := re.fullmatch(r"(8U|16U|16S|32S|32F|64F)C([1-4])", plain + "1" * plain.endswith("C"))) or (
        match[2] == "2" and encoding not in _MOSAICS
    ):
        raise UndecodableError(f"its encoding, {encoding[:40]}, is not supported")
    kind = {"U": "u", "S": "i", "F": "f"}[match[1][-1]]
    dtype = np.dtype(f"{'>' if message.is_bigendian else '<'}{kind}{int(match[1][:-1]) // 8}")
    row_bytes = width * int(match[2]) * dtype.itemsize
    step = int(message.step or 0)
    step = step if row_bytes <= step and step * height <= len(content) else row_bytes
    rows = np.frombuffer(content, np.uint8, step * height).reshape(height, step)[:, :row_bytes]
    pixels = np.ascontiguousarray(rows).view(dtype).reshape(height, width, -1)
    if match[1] == "16U" and (match[2] != "1" or encoding.startswith("bayer")):  # Colours are kept in 8 bits.
        pixels, encoding = (pixels >> 8).astype(np.uint8), encoding.replace("16", "8")
    if encoding.startswith("bayer") or encoding in _MOSAICS:
        return to_rgb(pixels, _MOSAICS.get(encoding, encoding), height)
    return pixels[:, :, 2::-1] if encoding.startswith("bgr") or encoding in ("8UC3", "8UC4") else pixels
