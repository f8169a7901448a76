"""A model of any provider, asked for validated JSON within a budget."""
