"""One reader or writer for each format.

Two things are written here and not taken from a library. No Parquet library opens a file without its footer, so there
is a small Thrift codec. The libraries for MCAP, ROS 1 and TFRecord need an index that a dead recording lacks, or cannot
go back to one picture, so the framing is ours and they decode the messages.
"""
