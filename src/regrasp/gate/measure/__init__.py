"""Measuring one episode alone, with one decode of each video."""
