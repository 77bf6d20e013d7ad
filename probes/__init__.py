"""Arrays in, arrays out: readers, read-outs, neighbours, metrics, intervals and verdicts."""
