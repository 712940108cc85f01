"""Learned rewards and advantages."""
