"""Speed and memory at scale. Each part, and each command of a long one, is kept once it is measured."""

import argparse
import json
import os
import shutil
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from common import (
    PROJECT,
    REGRASP,
    WORK,
    afresh,
    earlier_results,
    in_turns,
    kept_in,
    lerobot_python,
    measured,
    print_table,
    real_dataset,
    released,
    save,
    timer,
)
from floors import FLOOR
from scale_data import SEED, ingest_arguments, like_a_release, real_repeated, signals_only
from scale_loader import compare_loaders

from regrasp.files.local import LocalFolder
from regrasp.formats.registry import open_datasets
from regrasp.store.annotations import Label, Provenance
from regrasp.store.episodes import current_ids
from regrasp.store.labelling import add_labels
from regrasp.store.store import Store

HOME = WORK / "scale"
kept = partial(kept_in, HOME)
SIZES, RELEASE_EPISODES, COMMITS = (1000, 10_000, 100_000), 12_336, 10_000
COPIED_BYTES, SHORT_EPISODES = 2_050_000_000, 500
SPLIT = "split", "create", "main", "--by", "session"
RELEASE = "release", "create", "v1", "--split", "main", "--purpose", "rl", "--waive-review", "generated"
QUESTION = (
    "outcome = 'failure' AND failure_mode = 'missed_grasp' AND lighting = 'low' "
    "AND id IN (SELECT episode FROM objects WHERE transparent)"
)


def in_store(name, *arguments):
    return measured([*REGRASP, *arguments, "--store", HOME / f"store-{name}"])


def ingest_against_copy():
    source, copy = real_repeated(HOME / "repeated", COPIED_BYTES), HOME / "copy"
    commands = {
        "ingest": [*REGRASP, "ingest", source, "--store", copy],
        "copy": [*FLOOR, "copy", source, copy],
    }
    found = in_turns({name: partial(afresh, copy, *command) for name, command in commands.items()}, 3)
    shutil.rmtree(copy)
    return found


def conversion():
    """lerobot converts in place, so it gets a fresh copy, which is not timed."""

    def theirs(source):
        shutil.rmtree(HOME / "theirs", ignore_errors=True)
        copy = shutil.copytree(source, HOME / "theirs/dataset", copy_function=shutil.copyfile)
        script = "-m", "lerobot.scripts.convert_dataset_v21_to_v30", "--repo-id=local/copy", "--push-to-hub=false"
        found = measured([lerobot_python(), *script, f"--root={copy}"], env={**os.environ, "HF_HUB_OFFLINE": "1"})
        assert json.loads((copy / "meta/info.json").read_text())["codebase_version"] == "v3.0"
        return found

    def both(source):
        ours = partial(afresh, HOME / "ours", *REGRASP, "convert", source, HOME / "ours", "--to", "lerobot-v3")
        return in_turns({"regrasp": ours, "lerobot": partial(theirs, source)}, 3)

    return {name: both(real_dataset(name)) for name in ("g1_bottle_v21", "cr5_banana_v21")}


def against_released():
    """Each checks many short four-camera episodes, and exports them from a store that it made and checked itself."""
    source, copy, measures = like_a_release(HOME / "source-short", SHORT_EPISODES), HOME / "export-short", {}
    for name, command in {"regrasp": REGRASP, "released": [released()]}.items():
        store = "--store", HOME / f"store-short-{name}"
        shutil.rmtree(store[1], ignore_errors=True)
        for arguments in (ingest_arguments(source), SPLIT, RELEASE):
            measured([*command, *arguments, *store])
        measures[f"check, {name}"] = partial(measured, [*command, "check", source])
        measures[f"export, {name}"] = partial(
            afresh, copy, *command, "export", "v1", copy, "--to", "lerobot-v3", *store
        )
    found = in_turns(measures, 2)
    shutil.rmtree(copy)
    return found


def embedding():
    """Frames decoded and embedded for each second of a core, at two frames a second of real video."""
    from regrasp.learn.encoders import FrameEncoder
    from regrasp.learn.settings import PRESETS
    from regrasp.learn.videos import embed_frames

    encoder = FrameEncoder(PRESETS["cpu"].frame_encoder, PRESETS["cpu"].frames)
    cameras = [ref.load().cameras[0] for ref in open_datasets(LocalFolder(real_dataset("g1_bottle_v21")))[0].episodes]
    embed_frames(encoder, cameras[0], [0])
    with timer() as timing:
        frames = sum(len(embed_frames(encoder, camera, range(0, len(camera), 15))) for camera in cameras)
    return {"frames_per_core_s": round(frames / timing.processor_s)}


def s3_requests():
    """For a real dataset in a bucket, and a store beside it, by the count of a server on loopback."""
    sys.path.insert(0, str(PROJECT / "tests"))
    from store.servers import BUCKET, WRITER, moto_server

    source, top, found = real_dataset("g1_bottle_v21"), f"s3://{BUCKET}", {}
    commands = {
        "ingest": ["ingest", f"{top}/source", "--store", f"{top}/store"],
        "check": ["check", f"{top}/store"],
        "convert": ["convert", f"{top}/store", f"{top}/copy", "--to", "lerobot-v3"],
    }
    with moto_server() as server:
        env = {name: value for name, value in os.environ.items() if "AWS_" not in name}
        env |= {"AWS_ENDPOINT_URL": server.endpoint, "AWS_ACCESS_KEY_ID": WRITER[0], "AWS_SECRET_ACCESS_KEY": WRITER[1]}
        for path in filter(Path.is_file, source.rglob("*")):
            server.client().put_object(Bucket=BUCKET, Key=f"source/{path.relative_to(source)}", Body=path.read_bytes())
        for name, arguments in commands.items():
            server.requests.clear()
            measured([*REGRASP, *arguments], env=env)
            found[name] = dict(Counter(method for method, *_ in server.requests))
    return found


def every_command(name, make_source):
    copy = HOME / f"export-{name}"
    commands = {
        "ingest": lambda: ingest_arguments(make_source(HOME / f"source-{name}")),
        "check": lambda: ["check"],
        "split": lambda: SPLIT,
        "release": lambda: RELEASE,
        "query": lambda: ["ls", "--where", QUESTION, "--json"],
        "export": lambda: ["export", "v1", copy, "--to", "lerobot-v3", "--overwrite"],
        "verify": lambda: ["verify", "--full"],
    }
    found = {key: kept(f"{name}-{key}", lambda own=own: in_store(name, *own())) for key, own in commands.items()}
    shutil.rmtree(copy, ignore_errors=True)
    return found


def of_size(episodes):
    return every_command(episodes, lambda folder: signals_only(folder, episodes, 0))


def shaped_like_a_release():
    return every_command("release", lambda folder: like_a_release(folder, RELEASE_EPISODES))


def small_changes():
    """Ten episodes, one label and a query, in the smallest store and in the largest after many commits."""
    opened = Store.open(HOME / f"store-{SIZES[-1]}")
    ids = current_ids(opened.snapshot())
    for number in range(opened.snapshot().commit, COMMITS):
        labels = [Label(ids[number * 7919 % len(ids)], {"score": number})]
        opened.commit("label", lambda change, labels=labels: add_labels(change, labels, Provenance("bench", "rule")))

    def change(size, what):
        snapshot = Store.open(HOME / f"store-{size}").snapshot()
        if what == "ingest ten":
            return in_store(size, *ingest_arguments(signals_only(HOME / f"ten-{snapshot.commit}", 10, snapshot.commit)))
        if what == "label one":
            return in_store(size, "label", "add", f"score={snapshot.commit}", "-e", current_ids(snapshot)[500])
        if what == "query afresh":
            shutil.rmtree(HOME / f"store-{size}/catalog/views", ignore_errors=True)
        return in_store(size, "ls", "--where", QUESTION, "--json")

    kinds = "ingest ten", "label one", "query", "query afresh"
    return in_turns({f"{what}, {n}": partial(change, n, what) for what in kinds for n in (SIZES[0], SIZES[-1])}, 5)


PARTS = {
    "loader": compare_loaders,
    "ingest": ingest_against_copy,
    "conversion": conversion,
    "released": against_released,
    "embedding": embedding,
    "requests": s3_requests,
    **{str(size): partial(of_size, size) for size in SIZES},
    "small_changes": small_changes,
    "release": shaped_like_a_release,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"measure only these now: {', '.join(PARTS)}")
    wanted = parser.parse_args().parts or PARTS
    done = [name for name in PARTS if name in wanted or (HOME / "results" / f"{name}.json").exists()]
    found = earlier_results("scale") | {name: kept(name, PARTS[name]) for name in done}
    found = {name: found[name] for name in PARTS if name in found}
    headline = {key: value for key, value in found.get("loader", {}).items() if key.endswith("_vs_lerobot")}
    if own := found.get("ingest"):
        headline["ingest_vs_copy"] = round(own["copy"]["seconds"] / own["ingest"]["seconds"], 2)
    if own := found.get("conversion"):
        ratios = (one["lerobot"]["seconds"] / one["regrasp"]["seconds"] for one in own.values())
        headline["convert_vs_lerobot"] = round(min(ratios), 2)
    if own := found.get("released"):
        for job in ("check", "export"):
            ratio = own[f"{job}, released"]["seconds"] / own[f"{job}, regrasp"]["seconds"]
            headline[f"{job}_vs_released"] = round(ratio, 2)
    if own := found.get("release"):
        jobs = [own[job] for job in ("ingest", "check", "export")]
        headline["driver_share"] = round(sum(j["driver_s"] for j in jobs) / sum(j["processor_s"] for j in jobs), 2)
    headline["episodes"] = max((size for size in SIZES if str(size) in found), default=0)
    if stores := [name for name in (*map(str, SIZES), "release") if name in found]:
        cell = "{seconds:,.1f} s ({processor_s:,.1f} s), {peak_mb:,} MB".format_map
        rows = [[key, *(cell(found[n][key]) if key in found[n] else "" for n in stores)] for key in found[stores[0]]]
        print_table(["Command", *stores], rows)
    print(json.dumps(headline, indent=1))
    save("scale", headline, [SEED], **found)


if __name__ == "__main__":
    main()
