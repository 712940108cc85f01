"""The sets of joints that one topic has carried, once all of a recording has been read.

Arms that share a topic and their joints' names, and take turns under their own `frame_id`, get joints named
`FRAME/JOINT`. Commands for sets that overlap become one stream, in which a joint that a message leaves out keeps its
last command, or at first its measured position. In a `JointJog` it stands still.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from regrasp.formats.bags.decoding import UndecodableError
from regrasp.formats.bags.topics import TopicCollector, TopicTrack
from regrasp.formats.bags.trajectories import MeasuredJoints
from regrasp.model.stream import Role

_FEWEST_TURNS = 6
_MOVES = {"velocity", "displacements"}
_MOST_ARMS = 8
_LEAP = 3  # How much further two arms are apart than one moves between its messages.


def settle_joint_sets(collectors: Sequence[TopicCollector], room: int) -> Iterator[tuple[str, str]]:
    """Gives each topic that could not be settled, with the cause. `room` is how many more numbers may be kept."""
    measured: list[MeasuredJoints] = []
    arms: set[str] = set()
    for collector in sorted(collectors, key=lambda collector: collector.is_sent):
        before = collector.size
        try:
            collector.finish(measured if room > 0 else ())
            _split_arms(collector, arms)
            if collector.is_sent:
                _merge_commands(collector, measured, room)
            else:
                measured += filter(None, map(_measured, collector.tracks.values()))
        except UndecodableError as error:
            yield collector.topic.name, str(error)
        room -= collector.size - before


def _measured(track: TopicTrack) -> MeasuredJoints | None:
    if not track.joints or track.role not in (None, Role.STATE) or "position" not in track.kinds:
        return None
    positions, log_ns = track.columns()["position"][0], np.array(track.log_ns, np.int64)
    order = np.argsort(log_ns, kind="stable")
    fits = positions.shape[1] == len(track.joints)
    return MeasuredJoints(track.joints, log_ns[order], positions[order]) if fits else None


def _split_arms(collector: TopicCollector, arms: set[str]) -> None:
    """`arms` are the frames that are known to be arms, so that commands for them need not take turns."""
    for part, track in list(collector.tracks.items()):
        if not 1 < len(frames := set(track.frames)) <= _MOST_ARMS or "position" not in track.kinds:
            continue
        if frames <= arms or _are_arms(track):
            arms |= frames
            for sample in collector.take_joints(part):
                names = sample.names or range(len(sample.values.get("position", ())))
                renamed = [f"{sample.frame}/{name}".lstrip("/") for name in names]
                collector.add_joints(sample._replace(names=renamed)).role = track.role


def _are_arms(track: TopicTrack) -> bool:
    """One arm that two nodes report, or whose frame was renamed, does not leap back and forth."""
    positions = np.nan_to_num(track.columns()["position"][0]).clip(-1e100, 1e100)
    owners = np.unique(np.array(track.frames, object), return_inverse=True)[1]
    turns = np.flatnonzero(np.diff(owners))
    steps = np.vstack([np.diff(positions[owners == owner], axis=0) for owner in range(owners.max() + 1)])
    if min(len(turns), len(steps)) < _FEWEST_TURNS:
        return False
    leaps = positions[turns + 1] - positions[turns]
    return bool(np.median(np.abs(leaps).max(axis=1)) > _LEAP * np.median(np.abs(steps).max(axis=1)))


def _merge_commands(collector: TopicCollector, measured: Sequence[MeasuredJoints], room: int) -> None:
    is_jog, tracks = collector.topic.type.endswith("JointJog"), collector.tracks
    sets = {part: track.joints or () for part, track in tracks.items() if track.is_set_of_joints}
    if any(tracks[part].kinds.keys() & _MOVES for part in sets if not sets[part]):
        is_jog = False  # A jog with no names means "stop", unless it has values.
    groups: list[list[str]] = []
    for part in sorted(sets, key=lambda part: -len(sets[part])):
        met = [group for group in groups if is_jog or any(set(sets[part]).intersection(sets[p]) for p in group)]
        groups = [*(group for group in groups if group not in met), [*(p for group in met for p in group), part]]
    for group in (group for group in groups if len(group) > 1):
        joints = list(dict.fromkeys(joint for part in group for joint in sets[part]))
        arm = next((own.joints for own in measured if set(joints) <= set(own.joints)), ())
        if arm and (is_jog or len(joints) > len(sets[group[0]])):  # Which joints were named first is chance.
            joints = [joint for joint in arm if is_jog or joint in joints]
        if len(joints) * sum(len(tracks[part].log_ns) for part in group) > room:
            raise UndecodableError("its messages name too many different joints")
        samples = sorted((s for part in group for s in collector.take_joints(part)), key=lambda s: s.log_ns)
        held = {"position": MeasuredJoints.at(measured, joints, samples[0].log_ns)}
        places = {joint: place for place, joint in enumerate(joints)}
        for sample in samples:
            values = {"velocity": np.zeros(len(joints)), **sample.values} if is_jog else dict(sample.values)
            for field, own in sample.values.items():
                if isinstance(own, np.ndarray) and len(own) == len(sample.names):
                    whole = np.zeros(len(joints)) if is_jog else held.setdefault(field, np.zeros(len(joints)))
                    whole[[places[name] for name in sample.names]] = own
                    values[field] = whole
            collector.add_joints(sample._replace(names=joints, values=values)).role = Role.ACTION
