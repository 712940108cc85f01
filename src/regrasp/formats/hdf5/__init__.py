"""HDF5: ALOHA, robomimic, LIBERO, Isaac Lab, robosuite, and other layouts by their shapes and names."""
