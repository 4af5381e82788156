"""Pages and comparisons: the profile of a data set, the leaderboard, and a version's report."""
