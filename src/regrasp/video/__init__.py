"""Pictures and video. The only user of PyAV."""
