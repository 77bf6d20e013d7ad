"""What a run of claims adds to a report: its verdicts, its tables, and the record that the gate keeps."""
