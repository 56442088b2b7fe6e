"""Data that is not in memory: its pieces, where they are kept, and a sample that stands for it."""
