"""Language servers as tools: one client, and the toolchain of a language that has no other tool."""
