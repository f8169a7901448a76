"""What git says of a pull request, worked out apart from the code under test."""

import re
import subprocess


class History:
    def __init__(self, project):
        self.project = project

    def file(self, commit, path):
        shown = subprocess.run(
            ["git", "show", f"{commit}:{path}"], cwd=self.project.root, capture_output=True
        )
        return None if shown.returncode else shown.stdout

    def patch(self, path, *arguments):
        command = ["git", "diff", *(arguments or ["main...HEAD"]), "--", f":(literal){path}"]
        diff = subprocess.run(command, cwd=self.project.root, capture_output=True).stdout
        return "".join(diff.decode(errors="replace").partition("@@")[1:])

    def hunk_of(self, path, line):
        hunk, number = None, 0
        for text in self.patch(path).split("\n")[:-1]:
            if text.startswith("@@"):
                hunk, number = text, int(re.search(r"\+(\d+)", text)[1]) - 1
            elif text[0] in " +" and (number := number + 1) == line:
                return hunk
        return None

    def lines_now(self, thread):
        """A thread follows its lines through later pushes, and is outdated once one of them changes."""
        start, moved = thread.lines.start, 0
        patch = self.patch(thread.path, "--unified=0", thread.commit, "HEAD")
        for at, old, new in re.findall(r"(?m)^@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@", patch):
            at, old, new = int(at), int(old or 1), int(new or 1)
            if at + max(old, 1) <= start:
                moved += new - old
            elif at + (not old) < thread.lines.stop:
                return None
        return range(start + moved, thread.lines.stop + moved)
