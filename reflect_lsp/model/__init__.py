"""Any OpenAI-compatible endpoint, asked for validated JSON within a budget."""
