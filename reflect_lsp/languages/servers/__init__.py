"""Uses language servers as tools, through one client and a toolchain that keeps one running for each tree."""
