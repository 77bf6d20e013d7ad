"""The study files that come with cellclaims. `--study example` names example.toml, and so on."""
