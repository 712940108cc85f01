"""Splits, releases, exports, runs and audits."""
