"""Recognizes the files that are not code which somebody wrote here. One set of rules holds for every language."""

import codecs
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from reflect_lsp.repo.work_tree import matcher
from reflect_lsp.settings import known_for
from reflect_lsp.text import UnreadableError
from reflect_lsp.text.snapshot import MAX_BYTES, decode_text

CREDENTIALS = "it holds credentials"
_BINARY, _VENDORED = "it is binary", "it is vendored"
_GENERATED, _MINIFIED = "it is generated", "it is minified"
_LARGEST_DATA = 300_000
_MINIFIED_LINE = 250
"""The lines of a minified file are longer than this, on average."""
_OPENING_BYTES = 8000
_VIDEO_PACKET = 188


def _names(pattern: str) -> Callable[[str], object]:
    """Compiles its pattern only when it is first used, and remembers the names that recur."""
    return lru_cache(maxsize=1024)(lambda name: re.fullmatch(f"(?ix){pattern}", name))


_is_credential_name = _names(
    r"""\.env([._-].*|rc)? | .*\.env(\.\w+)? | \.flaskenv | \.dev\.vars(\..*)? | [._]netrc
    | \.(npmrc|pypirc|pgpass|htpasswd|git-credentials|dockercfg|dockerconfigjson|s3cfg|boto|my\.cnf|vault[_-]pass.*)
    | id_(rsa|dsa|ecdsa|ed25519)(_\w+)? | ssh_host_\w+_key | kubeconfig | htpasswd | key(store)?\.properties
    | .*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|gpg|ovpn|kubeconfig|secrets?|tfstate(\.backup)?)
    | \.?(.*[._-])?(secrets?|credentials)(\.(\w+\.)?(json|ya?ml|toml|ini|cfg|conf|properties|txt|csv|tfvars))?
    | (client[_-]secret|service[_-]?account).*\.json"""
)
_is_example_name = _names(r"(.*[._-])?(example|sample|template|tmpl|tpl|dist|schema)s?([._-].*)?")
_is_reference_name = _names(r"(.*[._-])?(external|sealed|push|vault-(static|dynamic|pki))-?secrets?\.ya?ml")
"""Kubernetes manifests that say where a secret is kept, or hold it encrypted."""
_is_lock_name = _names(
    r""".*\.(lock|lockb|lockfile) | .*[.-]lock\.(json|ya?ml|hcl) | npm-shrinkwrap\.json | go\.(work\.)?sum
    | package\.resolved | pylock\.(.*\.)?toml"""
)
_is_binary_name = _names(
    r""".*\.(png|jpe?g|gif|webp|avif|heic|bmp|tiff?|ico|icns|psd|pdf|woff2?|ttf|otf|eot|mp[34]|m4a|wav|ogg|flac|webm
    |mov|avi|zip|gz|tgz|bz2|xz|zst|7z|rar|tar|jar|war|whl|apk|exe|dll|so|dylib|[ao]|class|pyc|wasm|bin|mo
    |pbf|sqlite3?|parquet|npy|npz|pkl|onnx|safetensors|gguf|docx?|xlsx?|pptx?|od[tsp])"""
)
_is_prose_name = _names(
    r"""(?!(.*requirements|constraints|cmakelists|robots).*\.txt)
    .*\.(md|markdown|mdx|rst|adoc|asciidoc|org|txt|text|tex|csv|tsv|log|jsonl|ndjson|geojson|gpx|svg|pot?|xlf|xliff
    |diff|patch) | (licen[cs]e|copying|notice|authors|contributors|readme|changelog|changes|news)(-\w+)?"""
)
_is_minified_name = _names(r".*[.-](min|bundle)\.([cm]?js|css)")
_is_generated_name = _names(
    r""".*[._](gen|generated|pb)\.(d\.)?\w+ | .*_pb2(_grpc)?\.pyi? | .*\.(g|designer|freezed)\.(cs|dart)
    | .*\.([cm]?js|css|ts)\.map | .*\.(snap|sarif|rdjson) | gl-code-quality-report\.json
    | \.pnp\..* | gradlew(\.bat)? | mvnw(\.cmd)?"""
)
_CREDENTIAL_FOLDERS = frozenset({".ssh", ".aws", ".kube", ".gnupg"})
_VENDOR_FOLDERS = frozenset(
    {"_vendor", "vendored", "third_party", "third-party", "bower_components", "node_modules", ".yarn", "Pods"}
)
_VENDORING_MANIFESTS = ("go.mod", "composer.json", "Gemfile", "Cargo.toml")
_BUILD_FOLDERS = frozenset({".next", ".nuxt", ".svelte-kit", "__generated__"})
_OPENING_COMMENTS = re.compile(
    rb"(?s)(?:\xef\xbb\xbf)?(?:\s+|<\?(?:php|xml[^>]*>)|(?://|#(?![a-z])|--)[^\r\n]*|/\*.*?\*/|<!--.*?-->)*+"
)
_GENERATED_MARK = re.compile(
    rb"(?is)@generated\b|\b(?:auto-?|automatically |file (?:is|was|has been) )generated\b"
    rb"|\bgenerated\b.{0,200}\bdo not (?:edit|modify)\b|\bdo not (?:edit|modify)\b.{0,200}\bgenerated\b"
)
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a]")
_ATTRIBUTE = re.compile(
    r"(?m)^[ \t]*([^\s#]\S*)[ \t](?:.*[ \t])?([-!]?)linguist-(generated|vendored)(=false)?"
)
_OUR_REPORT = re.compile(rb'\{\s*"version": \d+,\s*"status": "\w+",\s*"|## reflect-lsp\n')
_SOURCE_MAP = re.compile(rb"\n/[/*]# sourceMappingURL=")


def holds_credentials(path: Path) -> bool:
    """Returns True for a file that exists to hold them. Code and manifests that only refer to them do not."""
    language, parts = known_for(path).name, path.parts
    if language not in ("text", "json", "yaml", "toml") and not path.name.startswith(".env"):
        return False
    if _CREDENTIAL_FOLDERS.intersection(parts[-2:-1]) or parts[-2:] == (".docker", "config.json"):
        return True
    if not _is_credential_name(path.name):
        return False
    is_workflow = language == "yaml" and parts[-3:-1] == (".github", "workflows")
    return not (is_workflow or _is_example_name(path.name) or _is_reference_name(path.name))


def is_prose(path: Path) -> bool:
    """Returns True for prose and data, which only a change or a person brings to review."""
    return bool(_is_prose_name(path.name))


def why_never_read(path: Path) -> str | None:
    """Says why no review and no search has a use for a file, where its name is enough to tell."""
    if holds_credentials(path):
        return CREDENTIALS
    if known_for(path).depth == "toolchain":
        return None
    if _is_lock_name(path.name):
        return "it is a lock file"
    return _BINARY if _is_binary_name(path.name) else None


def why_not_text(data: bytes) -> str | None:
    """Says whether a file is binary, too large or in an encoding that is not read."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    opening = data[:_OPENING_BYTES]
    if not is_wide and (b"\0" in opening or len(_CONTROL.findall(opening)) * 20 > len(opening)):
        return _BINARY
    if len(data) > MAX_BYTES:
        return f"it is larger than {MAX_BYTES // 1_000_000} MB"
    try:
        decode_text(data)
    except UnreadableError as error:
        return f"it {error}"
    return None


def why_by_place(name: Path, exists: Callable[[Path], bool]) -> str | None:
    """`name`, and the paths that `exists` takes, count from the repository's top."""
    folders, language = name.parts[:-1], known_for(name).name
    is_asset = language in ("typescript", "css")
    if _VENDOR_FOLDERS.intersection(folders) or ("vendors" in folders and name.suffix in (".js", ".css")):
        return _VENDORED
    # A shop has vendors too, so the word counts only where a package manager or a habit of the language uses it.
    if "vendor" in folders and language != "python":
        above = Path(*folders[: folders.index("vendor")])
        if is_asset or language in ("go", "c", "cpp") or any(exists(above / m) for m in _VENDORING_MANIFESTS):
            return _VENDORED
    if "testdata" in folders and language == "go":
        return "it is test data, which Go does not build"
    if ".reflect" in folders:
        return "it is one of reflect-lsp's own files"
    if ".ipynb_checkpoints" in folders:
        return "it is a checkpoint of Jupyter's"
    if _is_minified_name(name.name):
        return _MINIFIED
    is_built = "dist" in folders and (is_asset or language == "html")
    is_generated = is_built or _BUILD_FOLDERS.intersection(folders) or _is_generated_name(name.name)
    return _GENERATED if is_generated else None


def attribute_rules(attributes: bytes) -> Callable[[str], str | None]:
    """Reads what a `.gitattributes` file says of a path from its folder.

    `*.html linguist-vendored` is how people tune GitHub's language statistics, so there only a path counts.
    """
    patterns: dict[str, list[str]] = {"generated": [], "vendored": []}
    for pattern, unset, kind, false in _ATTRIBUTE.findall(attributes.decode(errors="replace")):
        if kind == "generated" or "/" in pattern.removeprefix("**/"):
            patterns[kind].append("!" * bool(unset or false) + pattern)
    matchers = {f"it is marked as {kind}": matcher(lines) for kind, lines in patterns.items()}
    return lambda name: next((reason for reason, marks in matchers.items() if marks(name)), None)


def why_by_content(name: Path, data: bytes) -> str | None:
    language = known_for(name).name
    # Qt's translations and MPEG's streams share TypeScript's suffix.
    is_video = data[: 3 * _VIDEO_PACKET : _VIDEO_PACKET] == b"GGG"
    if language == "typescript" and (is_video or data.startswith((b"<?xml", b"<!DOCTYPE TS"))):
        return "it is no source code"
    is_data = is_prose(name) or language in ("json", "yaml", "toml") or name.suffix == ".xml"
    if is_data and len(data) > _LARGEST_DATA:
        return f"it is data of more than {_LARGEST_DATA // 1000} kB"
    if _OUR_REPORT.match(data):
        return "it is the report of a review"
    if is_prose(name):
        return None
    # A template is often a few long lines, around an inline image or a list of classes.
    is_packed = language in ("typescript", "css", "json")
    if is_packed and len(data) > _MINIFIED_LINE * (max(data.count(b"\n"), data.count(b"\r")) + 5):
        return _MINIFIED
    # A tool drafts a migration, and its author answers for it.
    if any(folder.lower().startswith("migrat") for folder in name.parts[:-1]):
        return None
    opening = _OPENING_COMMENTS.match(data, 0, _OPENING_BYTES)
    is_marked = opening and _GENERATED_MARK.search(opening[0])
    return _GENERATED if is_marked or (is_packed and _SOURCE_MAP.search(data)) else None
