"""What the user did not say: each column's role, and the columns to leave out."""
