"""Recordings with no dataset format around them: npz, npy, CSV, Parquet and JSON, with pictures beside them."""
