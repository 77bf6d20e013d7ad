"""Readers, from a file or an AnnData in memory, to cells, targets and splits."""
