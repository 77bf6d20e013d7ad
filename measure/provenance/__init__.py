"""What a report says of the study itself: its choices, its cautions and its cells' digests."""
