"""Jobs that are run both on a GPU and through envsmith."""
