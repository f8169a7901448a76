"""Language servers as tools: one client, and the toolchain that keeps one running for each tree."""
