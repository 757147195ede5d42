"""The CI matrix: its file, its plan, the stages of a cell, and their summary."""
