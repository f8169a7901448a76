"""Running Go's tests."""
