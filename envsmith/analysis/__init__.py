"""Judge a fixed set of packages from their files, without installing or running them."""
