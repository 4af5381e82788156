"""Rules and lists in the live state: storing them, and applying them to requests and to files."""
