"""Which features a model gets: cleaning, entity discovery and the feature search."""
