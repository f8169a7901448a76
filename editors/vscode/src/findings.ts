// What can be done with a finding in the Review view.

import * as vscode from "vscode";
import { type Row, reveal } from "./review";
import type { Server } from "./server";

const PROOF = "reflect-proof";

export function registerFindingCommands(server: Server): vscode.Disposable {
  const run = (command: string, { uri, finding }: Row) =>
    server.execute<{ edited?: string[] }>(command, { uri, id: finding?.id });
  const unsaved = () => vscode.workspace.textDocuments.filter((document) => document.isDirty);
  /** The list is of the saved files, so the edit is saved, but not in a file that held the user's own typing. */
  const edit = async (command: string, row: Row) => {
    await reveal(row.uri, row.finding);
    const typedIn = new Set(unsaved());
    const result = await run(command, row);
    const edited = (result?.edited ?? []).map((uri) => vscode.Uri.parse(uri).toString());
    for (const document of unsaved()) {
      if (edited.includes(document.uri.toString()) && !typedIn.has(document)) {
        await document.save();
      }
    }
  };
  const commands: Record<string, (row: Row) => unknown> = {
    openProof,
    prove: (row) => run("reflect.prove", row),
    proveAgain: (row) => run("reflect.prove", row),
    takeFix: (row) => edit("reflect.fix", row),
    keepProof: (row) => edit("reflect.keepProof", row),
    dismiss: (row) => run("reflect.dismiss", row),
  };
  return vscode.Disposable.from(
    vscode.workspace.registerTextDocumentContentProvider(PROOF, {
      provideTextDocumentContent: ({ query }) => query,
    }),
    vscode.commands.registerCommand("reflect-lsp.reveal", reveal),
    ...Object.entries(commands).map(([name, act]) =>
      vscode.commands.registerCommand(`reflect-lsp.${name}`, act),
    ),
  );
}

/** The address holds the text, so that a tab can be restored and nothing has to be kept. */
async function openProof({ finding }: Row): Promise<void> {
  if (finding?.proof && "uri" in finding.proof) {
    await reveal(finding.proof.uri);
  } else if (finding?.proof && "source" in finding.proof) {
    const uri = vscode.Uri.from({
      scheme: PROOF,
      path: `/${finding.proof.path}`,
      query: finding.proof.source,
    });
    await vscode.window.showTextDocument(uri, { viewColumn: vscode.ViewColumn.Beside });
  }
}
