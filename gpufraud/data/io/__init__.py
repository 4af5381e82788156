"""Reading and writing files, folders and frames as Arrow tables."""
