// Which documents the server is told of: any file. What kind of file it is, the server decides by its name.

import * as vscode from "vscode";

/** What VS Code itself knows to be credentials, git's own files or output. */
const NEVER = ["dotenv", "git-commit", "git-rebase", "search-result"];
const SCHEMES = ["file", "untitled"];

export const NOTEBOOK = "jupyter-notebook";
export const FILES = SCHEMES.map((scheme) => ({ scheme }));

export function isAttached(document: vscode.TextDocument): boolean {
  return SCHEMES.includes(document.uri.scheme) && !NEVER.includes(document.languageId);
}

/** The file or notebook that the user is in, if it is reviewed. A notebook may have no cell in focus. */
export function activeFile(): vscode.Uri | undefined {
  const document = vscode.window.activeTextEditor?.document;
  if (document && isAttached(document)) {
    return document.uri;
  }
  const notebook = vscode.window.activeNotebookEditor?.notebook;
  const isOurs = notebook?.notebookType === NOTEBOOK && SCHEMES.includes(notebook.uri.scheme);
  return isOurs && notebook.getCells().some(isPython) ? notebook.uri : undefined;
}

/** The text that is selected. In a notebook whose cell is chosen but not being edited, all of that cell. */
export function activeSelection(): { uri: vscode.Uri; range: vscode.Range } | undefined {
  const editor = vscode.window.activeTextEditor;
  const notebook = vscode.window.activeNotebookEditor;
  const cell =
    notebook?.selection.isEmpty === false ? notebook.notebook.cellAt(notebook.selection.start) : undefined;
  if (editor && (!cell || editor.document === cell.document || isAttached(editor.document))) {
    return { uri: editor.document.uri, range: editor.selection };
  }
  return cell && { uri: cell.document.uri, range: new vscode.Range(0, 0, cell.document.lineCount, 0) };
}

function isPython(cell: vscode.NotebookCell): boolean {
  return cell.kind === vscode.NotebookCellKind.Code && cell.document.languageId === "python";
}
