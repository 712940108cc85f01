"""What the operator asks for, from the keyboard and from a teleoperator's own buttons.

A gamepad's buttons for intervening, success and failure work too. Its button for recording again ends the attempt with
no outcome.
"""

from collections import deque
from collections.abc import Callable, Mapping
from enum import Enum

from lerobot.teleoperators import Teleoperator, TeleopEvents
from lerobot.utils.keyboard_input import create_key_listener

HELP = "Space starts or pauses the policy, Tab takes over; s success, p partial, f failure, Right unknown; Esc stops"


class Request(Enum):
    """The values of the first seven are their keys."""

    PAUSE_OR_RESUME = "space"
    CORRECT = "tab"
    SUCCESS = "s"
    PARTIAL = "p"
    FAILURE = "f"
    UNKNOWN = "right"
    STOP = "esc"
    GRIP = "the button for intervening was pressed"
    RELEASE = "the button for intervening was let go"


class Controls:
    def __init__(self, teleop: Teleoperator | None) -> None:
        self._keys, self._is_gripped = deque[Request](), False
        self._buttons: Callable[[], Mapping[object, bool]] = getattr(teleop, "get_teleop_events", dict)
        self._listener = create_key_listener(self._press, controls_help=HELP)

    @property
    def has_keyboard(self) -> bool:
        return self._listener is not None

    def next(self) -> Request | None:
        if self._keys:
            return self._keys.popleft()
        buttons = self._buttons()
        if buttons.get(TeleopEvents.SUCCESS):
            return Request.SUCCESS
        if buttons.get(TeleopEvents.RERECORD_EPISODE):  # Nothing is thrown away, but nor did the policy fail.
            return Request.UNKNOWN
        if buttons.get(TeleopEvents.FAILURE) or buttons.get(TeleopEvents.TERMINATE_EPISODE):
            return Request.FAILURE
        was_gripped, self._is_gripped = self._is_gripped, bool(buttons.get(TeleopEvents.IS_INTERVENTION))
        return None if was_gripped == self._is_gripped else Request.RELEASE if was_gripped else Request.GRIP

    def forget(self) -> None:
        """A key that was pressed while the loop was busy must not move the robot later."""
        self._keys = deque([Request.STOP] * (Request.STOP in self._keys.copy()))

    def close(self) -> None:
        if self._listener:
            self._listener.stop()

    def _press(self, key: str) -> None:
        self._keys.extend(request for request in Request if request.value == key.lower())
