"""`profile`: a first look at a data set."""
