"""Live history: the stored log of served rows, and the index that workers read."""
