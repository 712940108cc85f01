"""Arrays in files with no dataset format around them: npz, npy and CSV, with JSON beside them."""
