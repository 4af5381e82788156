"""The public verbs. They join training, the parity check and the registry."""
