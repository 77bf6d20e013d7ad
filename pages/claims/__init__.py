"""What a pytest run of claims adds to a report: its verdicts, its tables and the gate's result."""
