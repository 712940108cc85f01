"""What a `DataLoader`'s workers hand over, in memory that they use again."""

import multiprocessing
import sys

import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import regrasp
from regrasp.sim.arm_dataset import ACTION, FRONT, record, write_dataset


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_dataset(
        tmp_path_factory.mktemp("collating") / "source", [record(seed, seconds=4) for seed in range(3)]
    )


def changing_items(items):
    items[1][FRONT] = items[1][FRONT].flip(-1)
    for item in items:
        item["again"], item["half"] = item[FRONT], item[ACTION].bfloat16()
    return default_collate(items)


def changing_the_batch(items):
    batch = default_collate(items)
    batch["again"], batch[ACTION] = batch[FRONT], batch[ACTION] * 2
    return batch


def adding_views(items):
    batch = default_collate(items)
    batch["gripper"], batch["nested"] = batch[ACTION][:, -1], {"index": batch["index"], "now": batch[FRONT][:, -1]}
    return batch


def two_batches(items):
    one, other = default_collate(items), default_collate(items)
    one[FRONT][:, 0] = 0
    one["other"], one["item"] = other[FRONT], items[0][FRONT]
    return one


def backwards(items):
    return {**default_collate(items[::-1])}


@pytest.mark.parametrize(
    ("collate", "as_bytes"),
    [
        (None, False),
        *((own, True) for own in (None, changing_items, changing_the_batch, adding_views, two_batches, backwards)),
    ],
)
def test_a_batch_stays_as_it_came_for_as_long_as_any_part_of_it_is_kept(collate, as_bytes, source):
    frames = regrasp.load_dataset(source, workers=1, return_uint8=as_bytes, delta_timestamps={FRONT: [-0.1, -0.05, 0]})
    settings = {"batch_size": 11, "sampler": list(frames.sampler()), "collate_fn": collate}
    kept = []

    loaders = DataLoader(frames, num_workers=1, timeout=300, **settings), DataLoader(frames, **settings)
    for number, (ours, plain) in enumerate(zip(*loaders, strict=True)):
        assert type(ours) is dict and list(ours) == list(plain) and ours.pop("task") == plain.pop("task")
        torch.testing.assert_close(ours, plain, rtol=0, atol=0)
        if number % 3 == 0:
            kept.append((ours[FRONT][2:].numpy()[1:], plain[FRONT][3:].numpy()))

    assert len(kept) > 5 and all((ours == plain).all() for ours, plain in kept)


def compare_later(batch, copy, may_look):
    may_look.wait(300)
    sys.exit(int((batch.numpy() != copy).any()))


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_batch_that_a_forked_process_has_stays_as_it_was(source):
    frames = regrasp.load_dataset(source, workers=1, return_uint8=True, delta_timestamps={FRONT: [-0.1, -0.05, 0]})
    batches, context = iter(DataLoader(frames, 10, num_workers=1)), multiprocessing.get_context("fork")
    pictures, may_look = next(batches)[FRONT], context.Event()
    logger = context.Process(target=compare_later, args=(pictures, pictures.numpy().copy(), may_look))
    logger.start()
    del pictures

    assert sum(1 for _ in batches) > 20
    may_look.set()
    logger.join()
    assert logger.exitcode == 0


def counting_buffers(items):
    from regrasp.loader import collating

    batch = default_collate(items)
    batch["buffers"] = len(collating._buffers)
    return batch


def test_a_worker_needs_no_more_shared_memory_than_is_on_its_way(source):
    frames = regrasp.load_dataset(source, workers=1, return_uint8=True, delta_timestamps={FRONT: [-0.1, -0.05, 0]})

    counts = [batch["buffers"] for batch in DataLoader(frames, 10, num_workers=1, collate_fn=counting_buffers)]

    assert len(counts) > 20 and 1 <= min(counts) <= max(counts) <= 6
