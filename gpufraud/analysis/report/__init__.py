"""The report that is stored with each version."""
