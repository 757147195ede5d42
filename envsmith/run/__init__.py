"""`envsmith run`: a user's command in a built environment."""
