"""Posts a JSON report on a GitHub pull request. It reviews nothing, and reads no code from the disk."""
