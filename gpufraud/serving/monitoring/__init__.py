"""How a served version is doing: metrics, the decision log and `monitor`."""
