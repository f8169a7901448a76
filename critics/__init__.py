"""The built-in critics, as data in the format that teams write."""
