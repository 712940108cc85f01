"""How fast `regrasp check` is: beside rdq and bare decoding with video, and beside lerobot-doctor without."""

import json
import statistics
import subprocess
import sys
from dataclasses import replace

import numpy as np
from common import REGRASP, WORK, peer, print_table, real_dataset, save, timer
from floors import FLOOR

from regrasp.files.local import LocalFolder
from regrasp.formats.registry import open_datasets
from regrasp.sim.arm_dataset import ACTION, STATE, ArmRecording, write_dataset

RUNS = 5
SEED = 0
EPISODES = (1000, 10_000)


def median_seconds(commands, runs):
    """The commands take turns, so that a drift in the machine's speed falls on all alike."""
    seconds = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            with timer() as timing:
                done = subprocess.run(command, capture_output=True, check=False)
            seconds[name].append(timing.seconds)
            if done.returncode > 1 or not done.stdout:
                sys.exit(f"{name} failed: {done.stderr.decode()[-500:]}")
    return {name: round(statistics.median(own), 2) for name, own in seconds.items()}


def without_video(count):
    """The G1's 26 joints, each episode a blend of two real ones, so that none repeats another."""
    folder = WORK / "check" / str(count)
    if (folder / "written").exists():
        return folder
    real = [ref.load() for ref in open_datasets(LocalFolder(real_dataset("g1_bottle_v30")))[0].episodes]
    random = np.random.default_rng(SEED)

    def blend():
        one, other = (real[index] for index in random.choice(len(real), 2, replace=False))
        frames, share = len(one.lead), random.uniform(0.2, 0.8)
        places = np.linspace(0, len(other.lead) - 1, frames)
        signals = {}
        for name in (STATE, ACTION):
            stretched = np.column_stack(
                [np.interp(places, np.arange(len(other.lead)), c) for c in other.streams[name].values.T]
            )
            signals[name] = (share * one.streams[name].values + (1 - share) * stretched).astype(np.float32)
        recording = ArmRecording(30, (np.arange(frames) / 30).astype(np.float32), signals, {}, one.manifest.task)
        return replace(recording, channels={name: one.streams[name].spec.channels for name in signals})

    write_dataset(folder, (blend() for _ in range(count)))
    (folder / "written").touch()
    return folder


def main():
    source = real_dataset("g1_bottle_v21")
    video = median_seconds(
        {
            "regrasp": [*REGRASP, "check", source],
            "rdq": [peer("rdq", "rdq[video]==0.3.4"), "check", source, "--video-full"],
            "decoding": [*FLOOR, "decode", source],
        },
        RUNS,
    )
    small, large = map(without_video, EPISODES)
    tables = median_seconds(
        {
            "regrasp": [*REGRASP, "check", small, "--no-video"],
            "lerobot-doctor": [peer("lerobot-doctor", "lerobot-doctor==0.2.0"), "check", small],
            "regrasp, ten times the episodes": [*REGRASP, "check", large, "--no-video"],
        },
        runs=1,
    )
    headline = {
        "speed_vs_rdq": round(video["rdq"] / video["regrasp"], 2),
        "time_vs_decoding": round(video["regrasp"] / video["decoding"], 2),
        "speed_vs_doctor": round(tables["lerobot-doctor"] / tables["regrasp"], 2),
        "time_for_ten_times": round(tables["regrasp, ten times the episodes"] / tables["regrasp"], 2),
    }
    print_table(["Every frame of g1_bottle_v21", "Seconds"], video.items())
    print_table([f"{EPISODES[0]:,} episodes without video", "Seconds"], tables.items())
    print(json.dumps(headline, indent=1))
    save("check", headline, [SEED], with_video_s=video, without_video_s=tables)


if __name__ == "__main__":
    main()
