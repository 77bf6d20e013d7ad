"""The functions that the read-outs' jobs run. Those that need torch stand apart, so that the rest never load it."""
