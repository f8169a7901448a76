"""Where code under review runs."""
