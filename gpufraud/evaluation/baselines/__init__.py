"""What a model is held against: a vendor's score, a rule's flag, or the user's own scores."""
