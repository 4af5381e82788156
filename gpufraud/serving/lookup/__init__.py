"""Look-ups: why one payment was decided as it was, and what an entity has done."""
