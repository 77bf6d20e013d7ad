"""What each public call does with a study's inputs: diagnosis, scan, ranking and comparison."""
