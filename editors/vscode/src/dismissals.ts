// The list of dismissed findings, to restore from.

import * as vscode from "vscode";
import type { Dismissal } from "./protocol";
import type { Server } from "./server";

export async function restoreDismissed(server: Server, uri: string): Promise<void> {
  const listed = (await server.execute<{ dismissals?: Dismissal[] }>("reflect.dismissals", { uri }))
    ?.dismissals;
  if (listed?.length === 0) {
    void vscode.window.showInformationMessage("No finding of this project is dismissed.");
  } else if (listed) {
    const items = listed.map(({ id, path, symbol, rule, message, reason }) => ({
      id,
      label: rule,
      description: `${path}: ${symbol}`,
      detail: [message, reason].filter(Boolean).join(" · "),
    }));
    const options = { title: "Restore a dismissed finding", matchOnDescription: true, matchOnDetail: true };
    const chosen = await vscode.window.showQuickPick(items, options);
    if (chosen) {
      await server.execute("reflect.restore", { uri, id: chosen.id });
    }
  }
}
