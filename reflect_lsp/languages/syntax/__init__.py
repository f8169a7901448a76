"""What grammars share. `grammar.BraceGrammar` answers every question about syntax from two query files."""
