"""How video is to be encoded."""

from dataclasses import dataclass

WRITABLE_CODECS = ("h264", "hevc", "av1")


@dataclass(frozen=True)
class Encoding:
    """What is asked of colour video. With no `codec` a video keeps its own, and with no `crf` it may be copied."""

    codec: str | None = None
    crf: int | None = None

    def codec_for(self, own: str | None) -> str:
        return self.codec or (own if own and own in WRITABLE_CODECS else "h264")

    @property
    def options(self) -> dict[str, str]:
        return {} if self.crf is None else {"crf": str(self.crf)}


AS_RECORDED = Encoding()
