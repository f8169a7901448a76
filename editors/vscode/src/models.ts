// VS Code's own language models: choosing one, and asking it for the server.

import * as vscode from "vscode";
import type { Answer, Question } from "./protocol";
import { SECTION } from "./settings";

const CHOOSE = "run “Reflect: Use a Model of VS Code”";
const JUSTIFICATION = "Reflect sends it the code that you save or review, to find and fix faults.";

export class Models {
  constructor(private readonly access: vscode.LanguageModelAccessInformation) {}

  /** VS Code asks for consent at a first request, which has to follow an action of the user's. */
  async choose(): Promise<void> {
    const models = await vscode.lm.selectChatModels();
    if (models.length === 0) {
      const advice = "Sign in to Copilot, or install an extension that provides one.";
      return void vscode.window.showWarningMessage(`VS Code has no language model. ${advice}`);
    }
    const items = models.map((model) => ({ label: model.name, description: nameOf(model), model }));
    const chosen = await vscode.window.showQuickPick(items, {
      title: "Choose the model that reviews your code",
      placeHolder: "The code that you save or review is sent to it, under the terms and limits of your plan",
    });
    if (!chosen) {
      return;
    }
    const greeting = [vscode.LanguageModelChatMessage.User("Answer with one word: ready")];
    const answer = await reply(chosen.model, greeting);
    if ("failure" in answer) {
      return void vscode.window.showErrorMessage(`${answer.message}. The settings are unchanged.`);
    }
    const settings = vscode.workspace.getConfiguration(SECTION);
    // In this order, the earlier provider is never asked for a model that it does not have.
    await settings.update("provider", "editor", vscode.ConfigurationTarget.Global);
    await settings.update("model", nameOf(chosen.model), vscode.ConfigurationTarget.Global);
    void vscode.window.showInformationMessage(`Reflect now reviews with ${chosen.model.name}.`);
  }

  async answer(question: Question, token: vscode.CancellationToken): Promise<Answer> {
    const model = (await vscode.lm.selectChatModels()).find(
      (each) => !question.model || [nameOf(each), each.id, each.family].includes(question.model),
    );
    if (!model) {
      const which = question.model ? ` named ${question.model}` : "";
      return { failure: "unavailable", message: `VS Code has no language model${which}; ${CHOOSE}` };
    }
    if (!this.access.canSendRequest(model)) {
      return { failure: "unavailable", message: `Reflect has no consent to use ${model.name}; ${CHOOSE}` };
    }
    const { User, Assistant } = vscode.LanguageModelChatMessage;
    const messages = question.messages.map(({ role, content }) =>
      (role === "user" ? User : Assistant)(content),
    );
    return reply(model, messages, token);
  }
}

function nameOf(model: vscode.LanguageModelChat): string {
  return `${model.vendor}/${model.id}`;
}

async function reply(
  model: vscode.LanguageModelChat,
  messages: vscode.LanguageModelChatMessage[],
  token?: vscode.CancellationToken,
): Promise<Answer> {
  try {
    const counts = await Promise.all(messages.map((message) => model.countTokens(message, token)));
    if (counts.reduce((sum, count) => sum + count) > model.maxInputTokens) {
      return { failure: "too-long", message: `${model.name} takes at most ${model.maxInputTokens} tokens` };
    }
    const response = await model.sendRequest(messages, { justification: JUSTIFICATION }, token);
    let text = "";
    for await (const piece of response.text) {
      text += piece;
    }
    return { text };
  } catch (error) {
    return failureOf(error, model.name);
  }
}

function failureOf(error: unknown, name: string): Answer {
  const { code, name: kind, message = String(error) } = error as Partial<vscode.LanguageModelError>;
  const reason = message.trim().replace(/\.$/, "").replace(/\s+/g, " ");
  if (code === "NoPermissions") {
    return {
      failure: "unavailable",
      message: `Reflect has no consent to use ${name} (${reason}); ${CHOOSE}`,
    };
  }
  // Copilot tells a spent quota and its filter by the error's name or words alone.
  const isSpent = code === "Blocked" || /quota/i.test(`${kind} ${reason}`);
  const other = /filtered|off.?topic/i.test(reason) ? "refused" : "error";
  const failure = isSpent || code === "NotFound" ? "unavailable" : other;
  return { failure, message: `${name} did not answer: ${reason}` };
}
