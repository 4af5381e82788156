"""`compare`: other kinds of model on the same features."""
