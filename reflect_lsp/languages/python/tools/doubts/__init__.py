"""What ruff and ty cannot know. Each module takes one family of their claims, and says how far each holds."""

from typing import Literal

from reflect_lsp.languages.diagnostic import Standing

Credibility = Standing | Literal["false"]
