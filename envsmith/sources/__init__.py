"""Where packages come from, and the cache that keeps them."""
