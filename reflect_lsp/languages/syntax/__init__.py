"""What grammars share. `text` reads lines, `tree` adds a syntax tree, and `outline` and `braces` add queries."""
