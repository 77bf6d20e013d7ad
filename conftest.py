claims_study = "nk-t"  # the default study: a file beside this one, or a study that cellclaims ships
collect_ignore = ["tests"]  # they run by `pytest tests`
