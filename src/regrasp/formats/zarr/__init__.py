"""Zarr replay buffers, as Diffusion Policy and UMI write them."""
