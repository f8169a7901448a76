// Which documents the server reviews. The `languages` setting is the server's to apply.

import * as vscode from "vscode";

const LANGUAGES = ["python", "typescript", "typescriptreact", "javascript", "javascriptreact", "go"];
const SCHEMES = ["file", "untitled"];

export const NOTEBOOK = "jupyter-notebook";
export const FILES = SCHEMES.flatMap((scheme) => LANGUAGES.map((language) => ({ scheme, language })));

/** The file or notebook that the user is in, if it is reviewed. A notebook may have no cell in focus. */
export function activeFile(): vscode.Uri | undefined {
  const document = vscode.window.activeTextEditor?.document;
  if (document && vscode.languages.match(FILES, document)) {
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
  if (
    editor &&
    (!cell || editor.document === cell.document || vscode.languages.match(FILES, editor.document))
  ) {
    return { uri: editor.document.uri, range: editor.selection };
  }
  return cell && { uri: cell.document.uri, range: new vscode.Range(0, 0, cell.document.lineCount, 0) };
}

function isPython(cell: vscode.NotebookCell): boolean {
  return cell.kind === vscode.NotebookCellKind.Code && cell.document.languageId === "python";
}
