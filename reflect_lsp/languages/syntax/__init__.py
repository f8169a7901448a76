"""All grammars share these classes. `text` reads lines, `tree` adds a tree, and `outline` and `code` add queries."""
