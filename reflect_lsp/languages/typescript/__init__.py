"""TypeScript, TSX and JavaScript."""
