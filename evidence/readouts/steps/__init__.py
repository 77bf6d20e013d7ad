"""The cached functions of the read-outs. Each takes and gives plain values."""
