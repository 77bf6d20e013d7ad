"""The result of `cellclaims.rank`, with its text, its tables and its plots."""
