"""Learning a robot's profile from episodes in memory, as the gate does, for callers that judge nothing."""

from collections import Counter
from collections.abc import Iterable

from regrasp.gate.limits import Limits
from regrasp.gate.measure.episode import measure
from regrasp.gate.reference import Peers
from regrasp.gate.robot_profile import RobotProfile, describe_robot
from regrasp.model.episode import Episode
from regrasp.model.stream import StreamSpec


def learn_profile(episodes: Iterable[Episode]) -> RobotProfile:
    """From one episode or more; a few dozen are plenty. No video is decoded, so only declared mounts are listed.

    Episodes whose streams differ from most are left out.
    """
    limits, measurements, specs = Limits(), [], dict[str, StreamSpec]()
    for episode in episodes:
        measurements.append(measure(episode, limits, video=False))
        specs = {name: stream.spec for name, stream in episode.streams.items()} | specs
    [(layout, _)] = Counter(measured.layout for measured in measurements).most_common(1)
    return describe_robot(Peers([measured for measured in measurements if measured.layout == layout], specs, limits))
