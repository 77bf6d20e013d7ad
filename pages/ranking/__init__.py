"""What `cellclaims.rank` gives: its result with its text and tables, and its plots."""
