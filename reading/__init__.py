"""Turns a user's files, or an AnnData in memory, into cells with their RNA, targets and splits.

`read.py` is the way in, and `cells.py` defines the records that come out. Between them:

- `data_files`, `stores`, `file_kinds`, `cell_ranger`, `matrices` and `tables` open files.
- `modalities`, `features` and `genes` tell genes from antibodies, and make sense of their names.
- `annotations`, `joins`, `labels` and `splits` read what is known about each cell.
- `target_tables`, `antibodies` and `target_kinds` read the targets: the values that an embedding
  should keep, which are usually antibody counts.
- `rna`, `counts` and `scales` find the RNA, and recover its counts if it was normalised.
- `embeddings`, `graphs` and `predictions` read the outputs of a model that was run elsewhere.
"""
