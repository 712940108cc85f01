"""Importing a format whose libraries are an optional extra."""

from importlib import import_module
from types import ModuleType

from regrasp.model.errors import MissingExtraError

# For each package under `formats`, its name in messages and the extra that installs its libraries.
_EXTRAS = {
    "hdf5": ("HDF5", "hdf5"),
    "bags": ("MCAP and ROS bags", "ros"),
    "lerobot": ("Lance", "lance"),
    "rlds": ("RLDS", "rlds"),
    "zarr": ("Zarr", "zarr"),
}


def import_format(module: str) -> ModuleType:
    """Import a module such as `hdf5.reader`. Raises `MissingExtraError`, which gives the install command."""
    try:
        return import_module(f"regrasp.formats.{module}")
    except ModuleNotFoundError as error:
        title, extra = _EXTRAS[module.partition(".")[0]]
        raise MissingExtraError(f"Reading {title}", extra) from error
