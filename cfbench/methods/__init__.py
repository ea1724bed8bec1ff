"""Methods: ways to forget less that work with any optimizer."""
