"""The gate's constants, each with its unit and its reason. What a user may set is in `Limits`.

A `share` is of a channel's own scale unless it says otherwise, and a `level` is a grey level of 255.
"""

# The one rule for "unusual"
TAIL_FREEDOM = 16  # degrees of freedom: how heavy the tail of sound episodes is; `make bench-faults` calibrates it
COMPARING_CHECKS = 10  # checks: about so many compare an episode with its peers, and they share the budget
MAD_TO_SIGMA = 1.4826  # factor: the standard deviation of a normal distribution over its median deviation
QUARTILE_TO_SIGMA = 0.8693  # factor: the same over the deviation that three quarters stay within
FEWEST_IN_A_GROUP = 3  # episodes: two can be alike by chance
GROUP_SHARE = 0.1  # share of peers: so many that lie far out together are a second kind of episode
SETUP_EPISODES = 10  # episodes: so many teach a policy a second view or light; fewer only confuse it
SETUP_SHARE = 0.3  # share of episodes: the same in a small dataset, and more than the quarter that may be bad
LONGEST_BREAK = 2  # episodes: a run goes on past so many in which its fault was not seen
USUAL_QUANTILE = 0.7  # quantile: as high as it can be while a quarter of the peers may be bad
WIDE_QUANTILE = 0.9  # quantile: what only some episodes reach, such as a gripper's full stroke

# Sizes that all checks share
LEAST_NOISE_SHARE = 0.001  # share: the noise that is assumed of a sensor that shows none
VISIBLE_SHARE = 0.01  # share of a picture or an episode: less cannot be seen
TREMOR_SHARE = 0.04  # share: less is tremor, and no motion
NOTABLE_SHARE = 0.1  # share: less is within what sound episodes differ by
OFFSET_SHARE = 0.15  # share: a joint under load sags by less
USED_SHARE = 0.25  # share, also of episodes: so much is use in earnest
SETTLED_SHARE = 0.6  # share of any whole: more than half, with a margin
MOST_SHARE = 0.75  # share of any whole: what is left if a quarter is bad
WHOLE_SHARE = 0.95  # share of any whole: all but a stray few
STANDS_OUT = 3  # factor: a value so many times those around it is not one of them
RUINOUS = 10  # scales: values so far off set the range by which training normalises the rest
ABSURD = 100  # scales: further than another motion takes even a velocity or a resting joint

# The profile
SCALE_COUNTS = 50  # counts: the least scale, so that a resting joint's flicker stays small
SCALE_SIGMAS = 20  # deviations of noise: the same for a sensor's noise
PLACED_FACTOR = 2.5  # factor: turns the width of the closest half of the episodes into that of nearly all
CLEAR_FACTOR = 180  # travel over roughness: as clear as a real joint's motion gets
MOVING_SIGMAS = 10  # deviations of noise: white noise covers about 6 in an episode
MOVING_COUNTS = 4  # counts: an encoder at rest covers fewer
FLICKER_COUNTS = 2.5  # counts: a coarse encoder steps and flickers by one or two
WOBBLES_PER_SIGMA = (5.64, 1.65)  # factors: the median size of two differences of white noise, over its deviation
SWITCH_LEVELS = 3  # levels: open, shut and hold
RATE_PACE = 0.3  # deviations per row: a velocity changes faster than this, and a position that is recorded well slower
SLOW_PERIOD = 1.3  # rows: a sensor that is less far behind only misses a row now and then
HABITUAL_HOLDS = 6  # holds: so many are the sensor's way, and no accident
PAIRED_CORRELATION = 0.6  # correlation: joints that merely share a task agree less
TIGHT_CORRELATION = 0.85  # correlation: a servo follows its command better than this
SERVO_LAGS_S = (0, 0.1, 0.25)  # s: the lags at which a joint is tried against a command
SLOW_LAGS_S = (0.3, 0.55, 0.8)  # s: added to those, for an arm whose readings wait in a queue
PAIRING_SMOOTH_S = 0.1  # s: evens out noise and the lags between those
GRIPPER_REST_SHARE = 0.6  # share of the arm's motion: a gripper rests through more of it, and a joint through less
GRIPPER_STROKES = 2.5  # travels in an episode: a joint that only goes there and back makes 2
TWO_ARMS = 10  # joints: no single arm has so many

# Waiting
STILL_WINDOW_S = 0.5  # s: a shorter rest is a turn of direction
WOBBLE_SIGMAS = 5  # deviations of noise: what noise alone adds to a change
BRISK = 4  # times `still_share`: motion that a camera cannot miss
CREEP_STEPS = 4  # steps: noise seldom goes one way so often in a row
CREEP_UNEVENNESS = 8  # factor: steps that differ more are one move beside a rest
LONG_WAIT_S = 5.0  # s: so much more than the task needs is flagged, however many episodes wait as long
SHORT_S = 1.0  # s: where no `min_duration_s` is set, a shorter episode may have been started by accident
SHORT_SHARE = 0.5  # share of the usual length: the same for a task that is itself quick
TRIM_MARGIN_S = 0.25  # s: the rest that a trim keeps, so that a policy sees motion begin and end
KEY_FRAME_REACH_S = 0.11  # s: a trim may move this far to start on a key frame, so that video is copied

# Signals
FEWEST_ROWS = 15  # rows: fewer show no path to leave
JUMP_OVER_NEXT = 2.25  # factor: no motion slows down so much from one row to the next
PAST_THE_STROKE = 1.5  # strokes: a switch may cross its whole range in one row, but no more
KNOCK = 50  # times `spike_share`: a force leaps by less at an ordinary contact
COARSE_LEAP = 15  # counts: a knock moves a resting joint by fewer in one row
LONGEST_MENDED = 3  # rows: a longer run of bad samples is not interpolated
AUDIBLE_SHARE = 0.015  # share: less noise is lost in what a policy's own error adds
STUCK_S = 0.4  # s: a joint that turns round rests for less
DEAD_S = 2.0  # s: a joint that has arrived may rest so long before the end
CUT_SPEED = 0.6  # scales per s: a joint cannot stop from this in one row unless it hits something
UNIT_FACTOR = 5  # factor: the least of the usual changes of unit is 10
FITTING_SIGMAS = 3  # deviations: once a fault is undone, a joint's ends and extremes are on average nearer the usual
UNIT_SHARE = 0.3  # share of a stream's joints: a stream may also hold what has another unit
DURATION_FACTOR = 2.3  # factor: operators differ in speed by less
SHORTEST_ATTEMPT_S = 0.2  # s: resets that follow sooner are a shaking signal
FOLLOWER_LAGS_S = (0, 0.05, 0.1, 0.2, 0.3)  # s: finer, since that joint's course is compared row by row
FEWEST_COMMANDS = 10  # rows: fewer true commands cannot show which joint follows them
COPY_LEVELS = 1.5  # levels of a trace: a copied channel differs only by rounding
UNEVEN_LEVELS = 15  # levels of a trace: only a changing speed tells a copy from a follower
RARE_SHARE = 0.01  # share of rows: the 1% and 99% quantiles of such a channel are equal
TASK_PARTS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 1.0)  # shares of a task: where a recording may have been cut off
CUT_OFF_SHARE = 0.9  # share of the usual length and misfit: a cut recording is under it in both
LEAST_WHOLENESS = 0.5  # product of those two shares: a quick attempt stays above it

# Clocks and lags
HARMLESS_GAP_S = 0.02  # s: no policy acts faster
ONE_SKIPPED = 2.5  # periods: the step across one lost frame
UNCOVERED_S = 1.0  # s: a camera with its own clock may start or stop so much apart
UNCOVERED_SHARE = 0.2  # share of an episode or a rate: the same for a long one
TRACKED_S = 1.5  # s: a shorter episode holds too little motion to compare with its commands
TRACKED_ROWS = 40  # rows: enough for that, however short
LAG_REACH_S = 1.0  # s: what is further apart belongs to another episode
LAG_FRAMES = 0.7  # frames: a lag of about half a frame can be neither told nor mended
LAG_SMOOTH_S = 0.03  # s: takes out noise, and keeps the peak sharp
LAG_PARTS = 6  # parts: of the episode, for the interval by jackknife
LAG_T_95 = 2.57  # deviations: Student's 95% for that many parts
LAG_OVERLAP = 0.5  # share of a side's energy: with less, a scrap of motion could agree by chance
SLOWEST_SERVO_MS = 400  # ms: no position servo trails its command by more
FOREIGN_ERRORS = 2.5  # times the usual error: a quick or heavy motion stays under it
FOREIGN_DISAGREEMENT = 1.5  # times the usual share of the motion that the commands leave unexplained: the same
FOREIGN_SHARE = 0.25  # share of the way from mismatched pairs' agreement to a poor peer's: a late video keeps more
FOREIGN_ROWS = 400  # rows: a fit to fewer fails on a sound episode that goes another way
UNRELATED_ROWS = 2000  # rows: a fit to fewer may find nothing in a sound camera that sees the robot faintly
SURE_SHARE = 0.5  # share of the usual agreement: with less, the peak may be chance
REVERSAL_GAIN = 0.03  # correlation: turning a sound joint round does not help the pictures by so much
SYNC_FOLDS = 4  # folds: each episode is scored by a fit that left it out
SYNC_S = 2.0  # s: a shorter video has too little motion to time
SYNC_BAND_S = (0.03, 0.2)  # s: slower motion is alike in all episodes of a task, and quicker is noise
SYNC_RIDGE = 0.1  # share of the mean variance: keeps a fit to few episodes from learning their noise
SYNC_COMPONENTS = 8  # components: about as many as an arm has joints
SYNC_AGREEMENT = 0.25  # correlation: with less, many episodes must match twice as well as mismatched pairs do
SYNC_SPREAD_MS = 60  # ms: lags that scatter more are not measured at all

# Pictures
CELL = 8  # pixels of a thumbnail: large enough for a gradient, small enough for one part of an arm
FLAT_GRADIENT = 4096  # squared levels: a cell with less shows no direction
CHANGE_GAIN = 12  # factor: makes the root of a cell's change fit a byte
FLOW_GAIN = 60  # factor: the same for its flow
USUAL_PIXELS = 320 * 240  # pixels: smaller pictures flicker more
BUSIEST_CELLS = 6  # cells: an arm may fill no more of the picture
BLANK_LEVELS = 4  # levels: between a featureless frame's darkest and brightest cell
FLICKER_LEVELS = 2.0  # levels: a repeated picture still changes by up to this at a key frame
MOST_FLICKER_LEVELS = 4.0  # levels: the same with a poor encoder
FAINT_CHANGE_LEVELS = 0.5  # levels: a camera that sees the robot move changes by more from row to row
FAINT_LEVELS = 32  # levels: no encoder changes one pixel of a repeated picture by more
LEAP_LEVELS = 5.0  # levels: a change that is plainly no flicker
LEAP_OVER_BEFORE = 4.0  # factor: no motion starts so abruptly
LEAP_OVER_AFTER = 1.4  # factor: a camera that catches up changes more than it does afterwards
FROZEN_FRAMES = 3  # frames: many cameras give each picture twice
LONG_STALL_S = 0.7  # s: a stall this long need not begin abruptly
SPOILING_S = 0.15  # s: a shorter blackout spoils no other check
STALE_S = 0.5  # s: a camera's own buffer holds no more
PASSING_ROWS = 3  # rows: an arm's quickest swing, or its passing through a cell, takes longer
QUEUE_S = 2.0  # s: nor does a recorder's queue of pictures
LOOKS_HZ = 2  # Hz: light and focus change no faster
FEWEST_LOOKS = 9  # frames: enough for a median in a short episode
CLIPPED_LEVEL = 248  # level: encoders blur the top of the range down to it
DARK_LEVEL = 50  # level: a picture whose highlights are darker is mostly noise
BURNT_SHARE = 0.6  # share of a picture: with more burnt out, little is left to see
MORE_BURNT_SHARE = 0.2  # share of a picture: more than a lamp in view adds
LEAST_SHARPNESS = 0.1  # fine over coarse detail: a lens in focus gives more of any scene
COVERED_FACTOR = 4.0  # factor: no change of scene loses so much detail
COVERED_SHARE = 0.2  # share of what is usually seen: an arm in the way hides less
HIDDEN_DETAIL_SHARE = 0.3  # share of a cell's usual detail: what shows through a cover
LIVELY_LEVELS = 1.5  # levels: a cell with less detail has none to lose
SETTLED_LEVELS = 8  # levels: what noise and shadows change in a place that stays put
TEXTURED = 0.15  # energy of evened detail: a cell with less cannot be matched
HUES = 18  # bins: 20 degrees each, wider than a change of white balance
GREY_CHROMA = 8  # levels: a pixel with less colour has no hue
GREY_WARMTH = 3.0  # levels: a scene with less has no warm parts
FIXED_STEADINESS = 0.4  # share of the textured area: a camera that rides keeps less in place
SAME_VIEW = 0.15  # correlation: a peak at no shift, of all the shifts, is telling even when it is this low
SAME_SCENE = 0.3  # correlation: two rooms match less
ONE_SCENE = 0.45  # correlation: episodes that are usually so alike show one scene
GOOD_MATCH = 0.55  # correlation: no turn or zoom would match better
ONE_PALETTE = 0.93  # correlation of hues: one scene from many sides
BETTER_MATCH = 0.1  # correlation: trying several warps or flips gains this much by chance
LIKENESS_MARGIN = 0.15  # correlation: what moving the objects changes
COLOUR_MARGIN = 0.3  # correlation: what another object of another colour changes
MOVE_REACH_SHARE = 0.3  # share of a picture: views further apart overlap too little to match
TURNS_DEG = (-12, -9, -6, -4, -2, 2, 4, 6, 9, 12)  # degrees: what a knock turns a camera by
ZOOMS = (0.8, 0.87, 0.93, 1.07, 1.15, 1.25)  # factors: what moving it back or forth does
STAYED_SHARE = 0.2  # share of cells: if more stayed, only a thing in the picture moved
LARGE_MOVE_SHARE = 0.12  # share of a picture: beyond what random crops in training cover
FEW_VIEWS = 2  # views: one move makes so many; with more, the scene may vary by design
REMEMBERED_VIEWS = 6  # views: a camera seldom goes back to an older one
LIGHT_FACTOR = 1.2  # factor: beyond the usual jitter of brightness in training
TINT_FACTOR = 1.12  # factor: the same for colour
FEW_TASKS = 5  # instructions: a sample cannot have missed one of so few

# Ranking: the share of an episode's worth that a fault takes where it lasts. Any other takes all of it.
HARMS = {
    0.7: "camera_lag action_lag cut_off saturation gripper_chatter camera_moved unusual_noise wrong_rate lost_focus",
    0.5: "long_pause idle_start unusual_values exposure camera_skew near_duplicate duplicate blank_task",
    0.2: "idle_end unusual_duration repeated_time unknown_outcome",
}

# Bounds on time and memory
MOST_PEERS = 200  # episodes: medians are steady by then
FEWEST_SAMPLED = 16  # episodes: the least, however long they are
PEER_BYTES = 60 << 20  # bytes: of the peers' stored measurements
FITTED_EPISODES = 48  # episodes: for fits that cost more than a median
PAIRING_EPISODES = 16  # episodes: for what every episode shows plainly
ALONE_BYTES = 2 << 20  # of measurements: judging fewer takes less time than sending their peers to a worker
BATCH_BYTES = 64 << 20  # of measurements: what a worker is given at once
SYNC_ROWS = 30_000  # rows: of all the episodes in a camera's fit
WIDEST_STREAM = 2048  # channels: wider streams are point clouds or embeddings, not joints
MOST_JOINTS = 128  # channels: the liveliest that are paired; two arms with hands have fewer
TRACE_CHANNELS = 96  # channels: the liveliest of a stream that are kept
TRACE_HZ = 50  # Hz: no policy acts faster
TRACE_ROWS = 90_000  # rows: half an hour at that rate; longer episodes are thinned
FLOW_ROWS = 3000  # rows: enough to time a camera
MOST_LOOKS = 120  # frames: a minute's worth
CHUNK_FRAMES = 64  # frames: fit in the processor's cache
COURSE_POINTS = 21  # points: one for each 5% of a path
COURSE_STEPS = 100  # steps: along which its length is measured
RUN_STRIDE = 4  # points: every so many are kept of every episode, to find runs
MOST_SPANS = 20  # spans or names: the longest that are kept
MOST_CHANGES = 12  # changes: that are named for one robot
MOST_MENDED = 500  # samples: with more bad ones, a stream is broken
