"""Reviews TypeScript, TSX and JavaScript."""
