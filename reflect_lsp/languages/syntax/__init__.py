"""What grammars share. `grammar.QueryGrammar` answers every question about syntax from two query files."""
