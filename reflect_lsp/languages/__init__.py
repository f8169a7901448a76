"""What a language provides."""
