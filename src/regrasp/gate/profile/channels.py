"""Every state and action channel of a robot side by side, each with a unit that is learned from the episodes.

No figure here compares the values of two channels, so scaling, shifting or reordering them changes nothing.
"""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import TypedDict

import numpy as np

from regrasp.align.series import Array, at_places
from regrasp.gate import constants as const
from regrasp.gate.measurement import TRACE_LEVELS, Measurement
from regrasp.gate.profile.hints import Kind, hinted_kinds
from regrasp.gate.profile.pairing import Pairs, find_commands, find_pairs
from regrasp.gate.reference import Peers, thinned
from regrasp.gate.score import Spread, typical
from regrasp.model.channels import channel_words, is_goal, is_of_the_scene, is_rotation, words
from regrasp.model.declared import declared_channels
from regrasp.model.stream import Role, StreamSpec


class About(TypedDict):
    stream: str
    evidence: dict[str, object]


class Channels:
    """Each array has an entry for each channel. Get one with `channels_of`.

    Attributes:
        keys: Its stream and its number there.
        scale: Its unit: the usual travel in an episode, or how far apart episodes place it, if that is more.
            It is never so small that noise or a few counts fill it.
        rest, stroke: The value at which a velocity or a step stands still, and the widest travel.
        is_switch: It sits at two or three levels, and may leap between them.
        is_two_way: It does so in one row, and dwells at either.
        is_working, is_routine: Many episodes use it; and most do.
        is_robot: Its stream is not named as one of objects or goals.
        is_joint: Nor do the commands leave it unexplained.
        is_followed: It is a command that a joint follows closely, or that joint; and neither could be a copy.
        is_smooth, is_restless: It is a gripper or a position that glides; and it changes in nearly every row.
        is_parked: It stays at one value through most of an episode, as the command of a resting arm does.
        is_fine: Its usual travel holds many counts, and stands out from its noise about as its neighbours' does.
        pairs, echoes: Joints with their commands; and the other joints with their own measured velocities.
        twins: The joints and commands that are in no pair, but at the same place in streams that match place for place.
        body: The channels that show where the robot goes.
    """

    def __init__(self, peers: Peers) -> None:
        self._peers, first = peers, peers.measurements[0]
        self.layout, self.specs = first.layout, [_spec(peers, first, *stream) for stream in first.layout]
        self.keys = [(spec.name, number) for spec in self.specs for number in range(spec.width)]
        self.names = [spec.channel_name(number) for spec in self.specs for number in range(spec.width)]
        self.streams = np.array([stream for stream, _ in self.keys], str)
        self.is_state = self._each(lambda spec, _: spec.role is Role.STATE)
        self.hints = np.concatenate([np.zeros(0, "U8"), *map(hinted_kinds, self.specs)])
        self.is_force = self.hints == Kind.FORCE
        self.is_robot = self._each(lambda spec, _: not is_of_the_scene(spec.name))
        self.is_rotation = self._each(lambda spec, number: is_rotation(channel_words(spec, number)))
        self.is_rotation |= self.of_peers("has_wrapped").any(axis=0) | self._find_quaternions()
        self._latest: tuple[Measurement, Array] | None = None
        is_free = self._learn_kinds(travel := self._learn_scale())
        joints = self._learn_pairs(is_free)
        self._learn_twins(is_free)
        self._learn_grippers(joints, is_free)
        self._match_kinds(is_free)
        self._learn_joints(joints, travel)

    def _find_quaternions(self) -> Array:
        """Four channels in a row that all vary, and whose squares always add up to 1."""
        ends, found = np.vstack([self.of_peers("first"), self.of_peers("last")]), np.zeros(len(self), bool)
        for first in np.flatnonzero(self.streams[:-3] == self.streams[3:]):
            block = ends[:, first : first + 4].clip(-2, 2)
            is_unit = np.abs((block**2).sum(axis=1) - 1).max() < const.LEAST_NOISE_SHARE
            found[first : first + 4] |= is_unit and np.ptp(block, axis=0).min() > const.TREMOR_SHARE
        return found

    def _learn_scale(self) -> Array:
        """Returns each channel's usual travel."""
        travel, moves, counts = map(self.of_peers, ("travel", "moves", "resolution"))
        self.noise, self.resolution = self.usual("noise"), typical(counts, counts > 0)
        self.is_switch = self.of_peers("is_switch").sum(axis=0) >= np.maximum((travel > 0).sum(axis=0) / 2, 1)
        away, changes = self.of_peers("away_share"), self.of_peers("change_share")
        dwells = (away > np.maximum(changes, const.TREMOR_SHARE)) & (changes < const.USED_SHARE)
        is_stroke = self.is_switch & (typical(dwells, travel > 0) > 0)
        # An encoder at rest also dwells at a few levels, but they are only some counts apart.
        is_flicker = typical(travel, travel > 0) < const.COARSE_LEAP * self.resolution
        is_stroke &= ~(is_flicker & self.is_state & np.isin(self.hints, ("", Kind.POSITION)))
        self.is_two_way = is_stroke & (typical(self.of_peers("step") > travel / 2, travel > 0) > 0)
        self.is_restless = self.usual("change_share") > const.WHOLE_SHARE
        self.is_parked = self.usual("away_share") <= const.USED_SHARE
        counts = const.SCALE_COUNTS * (1 - self.usual("change_share")) * self.resolution  # What always steps is in use.
        least = np.maximum(counts, const.SCALE_SIGMAS * self.noise * self.is_state) * ~is_stroke
        usual, self.stroke = (_quantile(travel, quantile) for quantile in (const.USUAL_QUANTILE, const.WIDE_QUANTILE))
        # Among the half that lie closest, so that a recalibration half way does not count.
        ordered = np.sort(self.of_peers("centre"), axis=0)
        half = min(max(len(travel) // 2, const.FEWEST_IN_A_GROUP), len(travel))
        placed = const.PLACED_FACTOR * (ordered[half - 1 :] - ordered[: len(travel) - half + 1]).min(axis=0)
        scale, self.is_fine = np.max([usual, placed * (len(travel) > half), least], axis=0), usual >= 2 * least
        self.is_silent = scale == 0
        self.scale = np.where(self.is_silent, np.where(travel.any(axis=0), travel.max(axis=0), 1), scale)
        self.used_share = ((moves | is_stroke) & (travel >= const.USED_SHARE * self.scale)).mean(axis=0)
        self.is_working, self.is_routine = self.used_share >= const.USED_SHARE, self.used_share > 0.5
        return usual

    def _learn_kinds(self, travel: Array) -> Array:
        """By the rig or the names, then by each channel's own shape. Returns those whose kind may still change."""
        self.rest = Spread.of(np.vstack([self.of_peers(figure) for figure in ("first", "centre", "last")])).median
        low, high, moves = self.usual("low"), self.usual("high"), self.of_peers("moves")
        centres, self._pace = Spread.of(self.of_peers("centre")), typical(self.of_peers("pace"), moves)
        at_zero = np.abs([low, high, centres.median, self.rest]).min(axis=0) < const.TREMOR_SHARE * travel
        # A velocity keeps coming back to one level, which is the same in every episode, and leaves it quickly.
        hovers = (centres.sigma < const.NOTABLE_SHARE * travel) & (moves.mean(axis=0) > const.USED_SHARE)
        hovers &= ~self.is_switch & (self._pace > const.RATE_PACE)
        # So may a position in a brisk task, but that neither starts nor ends there.
        ends = np.array([np.median(self.of_peers(end), axis=0) for end in ("first", "last")])
        hovers &= np.abs(ends - centres.median).min(axis=0) < const.NOTABLE_SHARE * travel
        # Among steps, a gripper's position lies to one side of its rest, and a finger's step to both.
        swings = (np.minimum(self.rest - low, high - self.rest) > const.NOTABLE_SHARE * travel) & ~self.is_switch
        swings &= centres.sigma < const.NOTABLE_SHARE * travel
        is_free = ~self._each(lambda spec, _: "mode" in spec.convention) & np.isin(self.hints, ("", Kind.GRIPPER))
        is_free &= ~self._each(lambda spec, n: any(g["channel"] == n for g in spec.convention.get("grippers", ())))
        self.kinds = np.where(self.hints == "", Kind.POSITION, self.hints)
        for stream in (self.streams == spec.name for spec in self.specs):
            own = stream & is_free & ~self.is_gripper & ~self.is_two_way
            is_all = 2 * hovers[own].sum() > np.sum(own & (travel > 0))
            self.kinds[stream & is_free & ((hovers & (is_all | own)) | ((own | swings) & is_all))] = Kind.STEP
        self.rest = np.where(self.is_rate & at_zero, 0, self.rest)
        return np.asarray(is_free)

    def _learn_pairs(self, is_free: Array) -> Array:
        """Which command drives which joint. Returns the channels that may be joints: states, or else commands."""
        is_lively = np.zeros(len(self), bool)
        is_lively[np.argsort(-self.used_share, kind="stable")[: const.MOST_JOINTS]] = True
        is_lively &= np.where(self.is_state, self.used_share, self.stroke) > 0
        is_lively &= ~self.is_force & ~self._each(lambda s, _: is_goal(s.name))
        has_positions = (is_lively & self.is_state & (self.kinds == Kind.POSITION)).any()
        states = np.flatnonzero(is_lively & self.is_state & ~(self.is_rate & has_positions))
        commands = np.flatnonzero(is_lively & ~self.is_state)
        examples = [m for m in self._peers.measurements if can_be_tracked(m) and not m.zero_fills]
        self.examples = thinned(examples, const.PAIRING_EPISODES)
        episodes, declared = [(self.samples(m), m.trace_hz) for m in self.examples], self._declared_commands()
        states, commands = np.union1d(states, [*declared]), np.union1d(commands, [*declared.values()])
        states, commands = states.astype(int), commands.astype(int)
        self.pairs: Pairs = find_commands(episodes, states, commands, declared)
        is_left = is_lively & self.is_state & self.is_robot & (self.hints != Kind.VELOCITY)
        is_left[self.pairs.state[self.pairs.is_tight & ~self.pairs.is_rate]] = False
        speeds = np.flatnonzero(is_lively & self.is_state & self.is_rate & has_positions)
        self.echoes: Pairs = find_pairs(episodes, np.flatnonzero(is_left), speeds, only_rates=True)
        self.kinds[self.echoes.state[(is_free & self.is_rate)[self.echoes.state]]] = Kind.POSITION
        states = np.union1d(states, self.echoes.state)
        return np.asarray(states if len(states) else commands)

    def _learn_twins(self, is_free: Array) -> None:
        """The command of a resting arm has only its tremor for a scale, and would pass for a velocity or a gripper."""
        pairs, widths, keys = self.pairs, dict(self.layout), self.keys
        paired = [(keys[state], keys[command]) for state, command in zip(pairs.state, pairs.command, strict=True)]
        in_place = Counter((a, b) for (a, one), (b, other) in paired if one == other and widths[a] == widths[b])
        self.twins = [
            twins
            for streams, count in in_place.items()
            for twins in zip(*(np.flatnonzero(self.streams == name).tolist() for name in streams), strict=True)
            if count >= max(const.MOST_SHARE * len(pairs), 2) and {*pairs.state, *pairs.command}.isdisjoint(twins)
        ]
        is_open = is_free & (self.hints == "") & (2 * pairs.is_rate.sum() < len(pairs))
        trembles = ~self.is_working & ((self.of_peers("travel") > 0).mean(axis=0) - self.used_share > const.USED_SHARE)
        idle = [command for state, command in self.twins if trembles[state] and is_open[command]]
        self.scale[idle] = np.maximum(self.scale[idle], self.stroke[idle] / const.TREMOR_SHARE)
        self.kinds[idle], self.used_share[idle] = Kind.POSITION, 0
        self.is_working[idle] = self.is_routine[idle] = self.is_fine[idle] = self.is_two_way[idle] = False

    def _learn_grippers(self, joints: Array, is_free: Array) -> None:
        is_open = ~np.isin(self.streams, self.streams[self.is_gripper]) & self.is_position & self.is_routine
        is_open &= ~self._each(lambda spec, _: spec.width == 1 and bool({"joint", "joints"} & {*words(spec.name)}))
        self.kinds[self._rest_while_others_move(joints[self.is_position[joints]], is_open)] = Kind.GRIPPER
        # A waypoint steps from level to level too, but to other levels in each episode.
        wander = np.min([Spread.of(self.of_peers(end)).sigma for end in ("low", "high")], axis=0)
        self.kinds[is_open & self.is_two_way & (wander < const.TREMOR_SHARE * self.scale)] = Kind.GRIPPER
        # A hand with no sensors reports its last commands. Beside an arm that is measured, that shows all its fingers.
        echoed = self.pairs.state[self.pairs.is_echoed]
        snaps = self.is_gripper | self.is_switch | (self.usual("step") > const.USED_SHARE * self.scale)
        if min(snaps[echoed].sum(), len(self.pairs) - len(echoed)) >= const.FEWEST_IN_A_GROUP:
            self.kinds[echoed[is_free[echoed]]] = Kind.GRIPPER

    def _match_kinds(self, is_free: Array) -> None:
        """A joint's kind must fit its command's, and those of the rest of its stream."""
        for state, command, is_rate in zip(self.pairs.state, self.pairs.command, self.pairs.is_rate, strict=True):
            if Kind.GRIPPER in self.kinds[[state, command]] and not is_rate and not self.is_rate[state]:
                self.kinds[[own for own in (state, command) if is_free[own]]] = Kind.GRIPPER
            elif self.hints[command] in (Kind.VELOCITY, Kind.STEP) and is_free[state] and not is_rate:
                self.kinds[state] = self.kinds[command]
            elif is_free[command]:
                self.kinds[command] = Kind.STEP if is_rate else self.kinds[state]
        if (self.is_gripper & (self.hints == ""))[self.is_working & self.is_robot].all():
            # No robot is only grippers. It is a base whose keys switch its speeds on and off.
            is_speed = self.is_gripper & is_free & (self.hints == "") & (self.usual("low") * self.usual("high") <= 0)
            self.kinds[is_speed], self.rest[is_speed] = Kind.VELOCITY, 0
        for own in (is_free & (self.streams == spec.name) for spec in self.specs):  # The rest of a stream is alike.
            self.kinds[own & (2 * np.sum(self.kinds[own] == Kind.VELOCITY) > own.sum())] = Kind.VELOCITY
        # In a task that is one quick move, a speed is seldom at rest, so its middle is not its zero.
        is_speed = (self.hints == Kind.VELOCITY) | np.isin(np.arange(len(self)), self.pairs.command[self.pairs.is_rate])
        is_speed &= (self.usual("low") <= 0) & (self.usual("high") >= 0) & self.is_restless
        self.rest[is_speed & self.is_rate], self._latest = 0, None

    def _learn_joints(self, joints: Array, travel: Array) -> None:
        """States that no command is left to explain may be objects, which can lie or leap any way."""
        paired = np.array([self.pairs.state, self.pairs.command])
        is_tight = np.isin(np.arange(len(self)), paired[:, self.pairs.is_tight])
        paces = self.usual("pace")[paired]
        is_copy = np.isclose(paces[0], paces[1], rtol=const.NOTABLE_SHARE)
        self.is_followed = np.isin(np.arange(len(self)), paired[:, self.pairs.is_tight & ~is_copy])
        spare = self.is_working & ~np.isin(np.arange(len(self)), paired)
        is_accounted = paired.size and spare[self.is_state].sum() > spare[~self.is_state & self.is_position].sum()
        self.is_joint = self.is_robot & (is_tight | (not is_accounted))
        self.is_smooth = self.is_gripper | (self.is_position & ~self.is_switch & (self._pace < const.RATE_PACE))
        self.is_joint[self.echoes.state] = True
        self.is_smooth[self.echoes.state] |= self.is_restless[self.echoes.state]
        # A resting arm sways by little beside its own roughness, where the working one's motion dwarfs it.
        clarity = np.minimum(travel / (self.usual("roughness") + 1e-300), const.CLEAR_FACTOR)
        for own in (self.streams == spec.name for spec in self.specs):
            rivals = clarity * (own & self.is_routine & ~self.is_switch)  # An object may be clearer than any joint.
            best = np.where(self.is_joint, (rivals * self.is_joint).max(initial=0), rivals.max(initial=0))
            self.is_fine[own] &= (const.STANDS_OUT * clarity >= best)[own]
        self.body = joints[self.used_share[joints] > const.NOTABLE_SHARE]
        self.kinds[~self.of_peers("travel").any(axis=0) & (self.hints == "")] = Kind.CONSTANT

    def _rest_while_others_move(self, joints: Array, is_open: Array) -> Array:
        """Those that do so far more than the rest, as a gripper does while the arm carries something.

        One that goes to and fro must do that, or else keep to a stop that every episode shares; any other, both.
        """
        if len(joints) <= const.FEWEST_IN_A_GROUP or not self.examples:
            return joints[:0]
        stops, shares = np.array([self.usual(end) - self.rest for end in ("low", "high")]) / self.scale, []
        for measured in self.examples:
            path, rows = self.samples(measured)[:, joints], max(round(const.SERVO_LAGS_S[-1] * measured.trace_hz), 1)
            speeds = np.abs(path[rows:] - path[:-rows]) / np.maximum(np.ptp(path, axis=0), const.USED_SHARE)
            weights = speeds.mean(axis=1) / (speeds.mean(axis=1).sum() + 1e-30)
            at_stops = weights @ (np.abs(path[rows:] - stops[:, None, joints]) < 2 * const.TREMOR_SHARE)
            resting = weights @ (speeds < const.NOTABLE_SHARE * (weights @ speeds))
            shares.append([resting, *at_stops, speeds.sum(axis=0) / rows])
        resting, *at_stops, strokes = Spread.of(shares).median
        held, others = np.max(at_stops, axis=0), np.median(resting)
        is_idle = resting > max(const.GRIPPER_REST_SHARE, others + const.USED_SHARE)
        is_idler = resting > max(const.GRIPPER_REST_SHARE - const.NOTABLE_SHARE, others + const.OFFSET_SHARE)
        is_held = (held > max(const.USED_SHARE, 2 * np.median(held))) & (resting > 1 - const.GRIPPER_REST_SHARE)
        is_gripper = np.where(
            strokes > const.GRIPPER_STROKES, is_idler | is_held, is_idle & (held > const.OFFSET_SHARE)
        )
        return np.asarray(joints[is_open[joints] & is_gripper])

    def _declared_commands(self) -> dict[int, int]:
        commands = {self.names[n]: int(n) for n in np.flatnonzero(~self.is_state)[::-1]}
        return {
            self.keys.index((spec.name, number)): commands[own["command"]]
            for spec in self.specs
            for number, own in enumerate(declared_channels(spec))
            if spec.role is Role.STATE and own.get("command") in commands
        }

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def is_rate(self) -> Array:
        return np.asarray((self.kinds == Kind.VELOCITY) | (self.kinds == Kind.STEP))

    @property
    def is_gripper(self) -> Array:
        return np.asarray(self.kinds == Kind.GRIPPER)

    @property
    def is_position(self) -> Array:
        """Of a joint or a pose; a gripper's is not."""
        return np.asarray((self.kinds == Kind.POSITION) | (self.kinds == Kind.CONSTANT))

    def figure(self, measured: Measurement, figure: str) -> Array:
        """The field of `SignalSummary` with this name, for each channel."""
        return self._peers.view(_figure, measured, figure, self.layout)

    def of_peers(self, figure: str) -> Array:
        """The same, with a row for each peer."""
        return np.array([self.figure(measured, figure) for measured in self._peers.measurements])

    def usual(self, figure: str) -> Array:
        return self._peers.norm(_usual, figure, self)

    def yardstick(self, measured: Measurement) -> Array:
        """`scale`, or the episode's own travel if it takes a channel further than the others do."""
        return np.asarray(np.maximum(self.scale, self.figure(measured, "travel")))

    def uses(self, measured: Measurement) -> Array:
        is_far = self.figure(measured, "travel") >= const.USED_SHARE * self.scale
        return np.asarray(is_far & self.moves(measured))

    def moves(self, measured: Measurement) -> Array:
        """Beyond its noise. A gripper's whole stroke may be one count."""
        is_clear = self.figure(measured, "travel") > const.MOVING_SIGMAS * self.figure(measured, "noise")
        return np.asarray(self.figure(measured, "moves") | (is_clear & (self.is_gripper | self.is_two_way)))

    def is_familiar(self, measured: Measurement) -> bool:
        """Whether it mostly moves joints that many peers move too, and not, say, the other arm."""
        used = self.uses(measured) & self.is_position & self.is_state
        return bool(2 * np.sum(used & self.is_routine) >= used.sum())

    def samples(self, measured: Measurement) -> Array:
        """`(rows, channels)` on the episode's grid, as distances from `rest` in units of `scale`."""
        if self._latest is None or self._latest[0] is not measured:  # Those of all the peers could fill the memory.
            levels, start = np.zeros((len(measured.times_s), len(self)), np.float32), 0
            for name, width in self.layout:
                levels[:, start + measured.traces[name].channels] = measured.traces[name].samples
                start += width
            sizes = np.array([self.figure(measured, "travel"), self.figure(measured, "low") - self.rest])
            gain, offset = (sizes / self.scale).clip(-1e9, 1e9)
            self._latest = measured, levels * (gain / TRACE_LEVELS).astype(np.float32) + offset.astype(np.float32)
        return self._latest[1]

    def path(self, measured: Measurement) -> Array:
        """The samples of `body`, with velocities and steps added up."""
        samples = self.samples(measured)[:, self.body]
        is_rate = self.is_rate[self.body]
        return np.where(is_rate, samples.cumsum(axis=0) / measured.trace_hz, samples) if is_rate.any() else samples

    def course(self, measured: Measurement) -> Array:
        """`path` at points that lie evenly along it, so that neither speed nor pauses change them."""
        return self._peers.view(_course, measured, self)

    @cached_property
    def is_patterned(self) -> Array:
        """Which channels go the same way in each episode, as a resting arm's sway does not."""
        found, examples = self.is_routine.copy(), self.examples or self._peers.measurements
        courses = np.array([self.course(measured) for measured in examples])
        found[self.body] &= 2 * np.ptp(Spread.of(courses).median, axis=0) > np.median(np.ptp(courses, axis=1), axis=0)
        found[self.pairs.state[~self.is_fine[self.pairs.command] & ~self.pairs.is_rate]] = False  # It is told to rest.
        return np.asarray(found & self.is_fine & self.is_position & self.is_robot & ~self.is_rotation)

    def about(self, channel: int, **evidence: object) -> About:
        """The stream and the evidence of a finding about one channel."""
        return {"stream": self.keys[channel][0], "evidence": {"channel": self.keys[channel][1], **evidence}}

    def numbers(self, mask: Array, beside: int) -> list[int]:
        """Of the channels in `mask` that are in the same stream as `beside`, their numbers there."""
        return [self.keys[n][1] for n in np.flatnonzero(mask & (self.streams == self.streams[beside]))]

    def _each(self, test: Callable[[StreamSpec, int], bool]) -> Array:
        return np.array([test(spec, number) for spec in self.specs for number in range(spec.width)], bool)


def channels_of(peers: Peers) -> Channels:
    return peers.robot.norm(Channels)


def figure_of(measured: Measurement, robot: Peers, figure: str) -> Array:
    """`Channels.figure`, in the form that `Peers.spread` takes."""
    return channels_of(robot).figure(measured, figure)


def can_be_tracked(measured: Measurement) -> bool:
    rows = len(measured.times_s)
    return rows >= const.FEWEST_ROWS and (
        measured.frames >= const.TRACKED_ROWS or measured.duration_s >= const.TRACKED_S
    )


def evenly_along(path: Array) -> Array:
    """`COURSE_POINTS` rows of `path`. Over longer steps noise adds no length, and time breaks ties."""
    places = np.append(np.arange(0, len(path) - 1, max(len(path) // const.COURSE_STEPS, 1)), len(path) - 1)
    length = np.append(0, np.linalg.norm(np.diff(path[places], axis=0), axis=1).cumsum())
    progress = length / (length[-1] or 1) + const.NOTABLE_SHARE * np.linspace(0, 1, len(places))
    return at_places(path, np.interp(np.linspace(0, progress[-1], const.COURSE_POINTS), progress, places))


def _spec(peers: Peers, measured: Measurement, name: str, width: int) -> StreamSpec:
    spec = peers.specs.get(name)
    return spec if spec and spec.width == width else StreamSpec(name, Role(measured.signals[name].role), "", (width,))


def _quantile(values: Array, quantile: float) -> Array:
    return np.asarray(np.sort(values, axis=0)[int(quantile * (len(values) - 1))])


def _figure(measured: Measurement, _: Peers, figure: str, layout: tuple[tuple[str, int], ...]) -> Array:
    nothing = np.zeros(0, bool if figure.startswith(("is_", "has_", "moves")) else float)
    return np.concatenate([getattr(measured.signals[name], figure) for name, _ in layout] or [nothing])


def _usual(_: Peers, figure: str, channels: Channels) -> Array:
    return np.asarray(Spread.of(channels.of_peers(figure)).median)


def _course(measured: Measurement, _: Peers, channels: Channels) -> Array:
    return evenly_along(channels.path(measured))
