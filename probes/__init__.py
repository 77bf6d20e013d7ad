"""Arrays in, arrays out: pairs, read-outs, the head, metrics, intervals and verdicts."""
