"""Which rows are one transaction, and in what order the transactions came."""
