import html
import math
import re

from regrasp.sim import faults
from regrasp.sim.arm_dataset import ACTION, record, write_dataset


def test_the_page_opens_with_the_terminals_causes_and_next_step_and_puts_episodes_before_files(tmp_path, run):
    recordings = [record(seed, seconds=3, cameras=()) for seed in range(8)]
    recordings[2] = faults.pause(recordings[2], 1.2, 6.0)
    recordings[4] = faults.spike(recordings[4], 1.5, math.nan, stream=ACTION)
    source = write_dataset(tmp_path / "day", recordings)
    (source / "meta/info.json").write_text(
        re.sub(r'"total_frames": \d+', '"total_frames": 1', (source / "meta/info.json").read_text())
    )

    lines = run("check", source, "--workers", 1, "--report", tmp_path / "page.html").out.splitlines()

    markup = (tmp_path / "page.html").read_text("utf-8").partition("<main>")[2]
    page = html.unescape(re.sub("<[^>]*>", "", markup))
    command = lines[-1].strip()
    order = [lines[0], "Rejected, episode 4:", command, "Episode 4", "Episode 2", "About the dataset as a whole"]
    assert lines[0].startswith("6 of 8 episodes are fit") and command.startswith("regrasp review")
    assert [page.index(text) for text in order] == sorted(page.index(text) for text in order)
    assert page.rindex(command) > page.index("Limits used")
