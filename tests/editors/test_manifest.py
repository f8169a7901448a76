"""The server takes the editor's settings as the user's own, so a repository must not be able to supply them."""

import json
from dataclasses import fields

from reflect_lsp.settings import Settings
from reflect_lsp.settings.files import folded
from tests.editors.scene import REPOSITORY


def test_each_setting_of_the_extension_is_the_servers_and_only_a_projects_own_are_left_to_a_workspace():
    manifest = json.loads((REPOSITORY / "editors" / "vscode" / "package.json").read_text())
    scopes = {
        folded(name.removeprefix("reflect.")): setting["scope"]
        for group in manifest["contributes"]["configuration"]
        for name, setting in group["properties"].items()
    }
    assert scopes.pop(folded("serverPath")) == "machine"
    trust = {folded(field.name): field.metadata.get("trust") for field in fields(Settings)}
    assert scopes == {name: "machine" if trust[name] else "resource" for name in scopes}
