"""Run by a Python that has both lerobot and Regrasp: `compare DATASET...` or `train DATASET`."""

import sys

import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import regrasp


def compare(*folders):
    """Print the largest difference in any picture. All else must be equal."""
    worst = 0.0
    for folder in folders:
        plain = regrasp.load_dataset(folder, workers=1)
        step, cameras = 1 / plain.fps, plain.meta.camera_keys
        windows = {"action": [n * step for n in range(50)], "observation.state": [-2 * step, 0], cameras[0]: [-step, 0]}
        for ours, deltas in ((plain, None), (plain.with_windows(windows), windows)):
            theirs = LeRobotDataset("local/copy", root=folder, video_backend="pyav", delta_timestamps=deltas)
            assert len(ours) == len(theirs)
            starts = ours.meta.episodes["dataset_from_index"][:3].tolist()
            for index in {*starts, *(start + 7 for start in starts), starts[-1] - 1, len(ours) - 1}:
                own, other = ours[index], theirs[index]
                assert own.keys() == other.keys(), own.keys() ^ other.keys()
                assert own.pop("task") == other.pop("task")
                for key, value in other.items():
                    assert (own[key].shape, own[key].dtype) == (value.shape, value.dtype), key
                    if key in cameras and key not in ours.meta.depth_keys:
                        worst = max(worst, float((own[key] - value).abs().max()))
                    else:
                        assert torch.allclose(own[key], value), key
    print(f"worst={worst * 255:.0f}")


def train(folder):
    """LeRobot's own training example, with only the dataset changed."""
    from lerobot.datasets.factory import resolve_delta_timestamps
    from lerobot.policies.act.configuration_act import ACTConfig
    from lerobot.policies.factory import make_policy, make_pre_post_processors

    torch.manual_seed(0)
    small = {"dim_model": 64, "dim_feedforward": 128, "n_encoder_layers": 1, "chunk_size": 10, "n_action_steps": 10}
    config = ACTConfig(device="cpu", pretrained_backbone_weights=None, use_vae=False, **small)
    dataset = regrasp.load_dataset(folder, workers=1)
    dataset = dataset.with_windows(resolve_delta_timestamps(config, dataset.meta))
    policy = make_policy(config, ds_meta=dataset.meta)
    prepare, _ = make_pre_post_processors(config, dataset_stats=dataset.meta.stats)
    optimiser = torch.optim.Adam(policy.parameters(), 1e-3)
    for batch in torch.utils.data.DataLoader(dataset, 16, sampler=dataset.sampler(), num_workers=1):
        loss, _ = policy.forward(prepare(batch))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        print(f"loss={loss.item():.3f}")


if __name__ == "__main__":
    {"compare": compare, "train": train}[sys.argv[1]](*sys.argv[2:])
