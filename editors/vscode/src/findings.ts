// What can be done with a finding in the Review view.

import * as vscode from "vscode";
import { type Row, reveal } from "./review";
import type { Server } from "./server";

const PROOF = "reflect-proof";

export function registerFindingCommands(server: Server): vscode.Disposable {
  const run = (command: string, { uri, finding }: Row) => server.execute(command, { uri, id: finding?.id });
  /** An edit is made in an open file, beside which its diff is shown. */
  const edit = async (command: string, row: Row) => {
    await reveal(row.uri, row.finding);
    await run(command, row);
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
