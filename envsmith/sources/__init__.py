"""Where packages come from: indexes, GitHub releases, git repositories and their mirrors."""
