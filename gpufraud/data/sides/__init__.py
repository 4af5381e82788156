"""Side tables: more columns for each transaction. `settle` finds how each is joined, once, and
`join` does it, in training and in scoring."""

from gpufraud.data.sides.join import Joined, SideTable, join_sides

__all__ = ["Joined", "SideTable", "join_sides"]
