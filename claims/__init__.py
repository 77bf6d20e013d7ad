"""The claims that come with cellclaims: one pytest test a file. docs/claims.md lists them."""
