"""envsmith's modules are private. Its interface is the command line, its files and its JSON."""
