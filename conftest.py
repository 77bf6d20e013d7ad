claims_study = "example"  # the default study: a file beside this one, or a study that cellclaims ships
collect_ignore = ["tests"]  # they run by `pytest tests`
