"""Knows how a comment is written at some place in a file."""

import re
from pathlib import Path

from reflect_lsp.text.snapshot import Snapshot

_MARKUP = "<!-- -->"
_STYLES = {
    "#": "dockerfile containerfile makefile gnumakefile justfile procfile caddyfile cmakelists.txt .dockerfile "
    ".mk .cmake .conf .cfg .ini .properties .env .example .tf .tfvars .hcl .nix .pl .pm .r .jl .ex .exs .pyx .pxd "
    ".ps1 .zsh .fish .graphql .gql .service .gitignore .dockerignore .gitattributes .editorconfig .htaccess",
    "//": ".dart .scala .groovy .gradle .zig .proto .prisma .scss .less .m .mm .cu .fs .sol .jsonc .json5 .templ "
    "jenkinsfile go.mod",
    "--": ".sql .lua .hs .elm",
    ";": ".clj .cljs .el .lisp",
    "%": ".erl .tex",
    "//-": ".pug",
    "-#": ".haml",
    "{# #}": ".j2 .jinja .jinja2 .twig .njk",
    "{{! }}": ".hbs .handlebars .mustache",
    "{{-- --}}": ".blade.php",
    "{{/* */}}": ".tmpl .gotmpl .gohtml",
    "<%# %>": ".erb .ejs",
    "@* *@": ".cshtml .razor",
    _MARKUP: ".vue .svelte .astro .xml .xhtml .xaml .csproj .svg .md .markdown",
}
_BY_FILE = {word: style for style, words in _STYLES.items() for word in words.split()}
_EMBEDDED = re.compile(rb"(?i)<(/?)(script|style)\b[^>]*>")


def comment_marks(snapshot: Snapshot, offset: int) -> tuple[str, str] | None:
    """Returns what opens a comment, and what closes it, if anything. None where no way is known."""
    style = _style_of(snapshot)
    if style == _MARKUP and (tags := _EMBEDDED.findall(snapshot.data, 0, offset)) and not tags[-1][0]:
        style = "//" if tags[-1][1].lower() == b"script" else "/* */"
    is_php = snapshot.grammar.name == "php" and style == snapshot.grammar.comment
    if is_php and snapshot.data.rfind(b"<?", 0, offset) <= snapshot.data.rfind(b"?>", 0, offset):
        style = _MARKUP
    opening, _, closing = style.partition(" ")
    return (opening, closing) if opening else None


def has_known_comments(path: Path) -> bool:
    return (path.suffix or path.name).lower() in _BY_FILE


def _style_of(snapshot: Snapshot) -> str:
    name = snapshot.path.name.lower() if snapshot.path else ""
    first, *suffixes = name.split(".")
    words = (name, "." + ".".join(suffixes[-2:]), "." + "".join(suffixes[-1:]))
    if own := next((_BY_FILE[word] for word in words if word in _BY_FILE), snapshot.grammar.comment):
        return own
    # As in `Dockerfile.dev`, and in a script for any interpreter.
    is_text = snapshot.grammar.name == "text"
    return _BY_FILE.get(first, "#" if snapshot.data.startswith(b"#!") else "") if is_text else ""
