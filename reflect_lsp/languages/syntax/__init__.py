"""All grammars share these classes. `text` reads lines and `tree` adds a tree, for an `outline` or for `code`."""
