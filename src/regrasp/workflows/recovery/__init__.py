"""The recovery loop: watch, annotate, count takeovers, and shape exports."""
