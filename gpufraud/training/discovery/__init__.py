"""Finding entities and features: what each column is, candidates, and the search among them."""
