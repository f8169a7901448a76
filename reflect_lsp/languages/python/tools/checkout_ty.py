"""ty on a checkout, with no way back into the work tree."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from reflect_lsp.languages.python.environment import package_folders
from reflect_lsp.languages.python.tools.ty import Reading, Ty
from reflect_lsp.processes import ToolError
from reflect_lsp.repo.places import Checkout


class CheckoutTy(Ty):
    """Takes the work tree's paths. Raises ToolError when the scratch folder cannot be written."""

    def __init__(
        self,
        checkout: Checkout,
        root: Path,
        environment: Path | None,
        enable: Sequence[str],
        reading: Reading,
    ) -> None:
        try:
            checkout.place(root).mkdir(parents=True, exist_ok=True)
            environment = environment and _redirected(environment, checkout)
        except OSError as error:
            raise ToolError(f"ty's scratch folder cannot be written: {error.strerror}") from None
        first = [checkout.place(reading.first_folder)] if reading.first_folder else []
        super().__init__(checkout.place(root), environment, enable, reading)
        self._checkout, self._project_root = checkout, root
        # ty looks in PYTHONPATH before the project, and in `extra-paths` before that.
        named = [name for name in os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(name)]
        if folders := [*first, *_copies(map(Path, named), checkout)]:
            self._environment["extra-paths"] = list(map(str, folders))


def _copies(folders: Iterable[Path], checkout: Checkout) -> list[Path]:
    real = (Path(os.path.realpath(folder)) for folder in folders)
    inside = (checkout.place(folder) for folder in real if folder.is_relative_to(checkout.top))
    return [folder for folder in inside if folder.is_dir()]


def _redirected(environment: Path, checkout: Checkout) -> Path:
    """The environment, or a stand-in whose editable installs of this repository point into the checkout."""
    site = min(package_folders(environment), default=None)
    if site is None:
        return environment
    listed = [
        Path(os.path.realpath(site / line.strip()))
        for file in sorted(site.glob("*.pth"))
        if file.is_file()
        for line in os.fsdecode(file.read_bytes()).splitlines()
        if line.strip() and not line.startswith(("#", "import ", "import\t"))
    ]
    prefix = Path(os.path.realpath(environment))
    ours = [f for f in listed if f.is_relative_to(checkout.top) and not f.is_relative_to(prefix)]
    if not ours:
        return environment
    stand_in = Path(tempfile.mkdtemp(prefix="environment-", dir=checkout.folder.parents[1]))
    if (environment / "pyvenv.cfg").is_file():
        shutil.copy(environment / "pyvenv.cfg", stand_in)
    folders = [site, *(checkout.place(folder) if folder in ours else folder for folder in listed)]
    index = stand_in / site.relative_to(environment) / "paths.pth"
    index.parent.mkdir(parents=True)
    index.write_bytes(b"".join(os.fsencode(folder) + b"\n" for folder in folders))
    return stand_in
