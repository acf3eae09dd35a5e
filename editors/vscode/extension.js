// Starts `modelviz lsp`, and shows the picture of the model that is being edited.
const path = require("path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const LANGUAGES = ["python", "yaml", "json"];
const PAUSE = 150; // milliseconds without a new check before the picture is drawn again

let client, panel, shown, timer;
let drawings = 0;
const models = new Set();

async function start() {
  await stop();
  const [command, ...args] = vscode.workspace.getConfiguration("modelviz").get("command");
  const cwd = vscode.workspace.workspaceFolders?.[0].uri.fsPath;
  const isPath = cwd && /[\\/]/.test(command);
  client = new LanguageClient(
    "modelviz",
    "modelviz",
    { command: isPath ? path.resolve(cwd, command) : command, args, options: { cwd } },
    {
      initializationOptions: { trusted: vscode.workspace.isTrusted },
      documentSelector: LANGUAGES.map((language) => ({ scheme: "file", language })),
      middleware: { provideCodeActions: async (...given) => (await given.pop()(...given))?.map(savingTheSettings) },
    },
  );
  client.registerFeature({
    fillClientCapabilities: (capabilities) => (capabilities.experimental = { modelvizPicture: true }),
    initialize() {},
    getState: () => ({ kind: "static" }),
    clear() {},
  });
  client.onNotification("modelviz/checked", ({ uri }) => {
    models.add(vscode.Uri.parse(uri).fsPath);
    vscode.commands.executeCommand("setContext", "modelviz.models", [...models]);
    drawSoon();
  });
  await client.start().catch(() => {
    vscode.window.showErrorMessage(`Can't start ${command}. Install modelviz's editor extra, and set modelviz.command.`);
  });
}

async function stop() {
  if (client?.isRunning()) await client.stop();
}

// The server reads the settings from disk, so an action that edits them must save them too.
function savingTheSettings(action) {
  const uri = action.edit?.entries().find(([each]) => each.path.endsWith("/pyproject.toml"))?.[0];
  if (uri) action.command = { title: "Save", command: "modelviz.save", arguments: [uri] };
  return action;
}

function showPicture() {
  follow(vscode.window.activeTextEditor);
  if (panel) return panel.reveal(undefined, true);
  const beside = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true };
  panel = vscode.window.createWebviewPanel("modelviz", "modelviz", beside, { localResourceRoots: [] });
  panel.onDidDispose(() => (panel = undefined));
  drawSoon();
}

function follow(editor) {
  if (editor?.document.uri.scheme === "file" && LANGUAGES.includes(editor.document.languageId)) {
    shown = editor.document.uri;
    drawSoon();
  }
}

function drawSoon() {
  clearTimeout(timer);
  timer = setTimeout(draw, PAUSE);
}

let last = {};

async function draw() {
  if (!panel || !shown || !client.isRunning()) return;
  const { Dark, HighContrast } = vscode.ColorThemeKind;
  const theme = [Dark, HighContrast].includes(vscode.window.activeColorTheme.kind) ? "dark" : "light";
  const [number, uri] = [++drawings, shown.toString()];
  const answer = await client.sendRequest("modelviz/picture", { uri, theme }).catch((error) => error);
  if (!panel || number !== drawings) return;
  // While a half-typed line breaks the file, its last picture stays.
  last = { uri, svg: answer.svg ?? (last.uri === uri ? last.svg : undefined) };
  panel.title = `Picture of ${path.basename(shown.fsPath)}`;
  panel.webview.html = page(last.svg, answer.message);
}

// The picture is an image and the message is escaped, so no name in a model can become markup.
function page(svg, message) {
  const text = message?.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
  const image = svg && `data:image/svg+xml;base64,${Buffer.from(svg).toString("base64")}`;
  return `<!DOCTYPE html>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>img { display: block; margin: 1em auto; max-width: 100%; } p + img { opacity: 0.4; }</style>
${text ? `<p>${text}</p>` : ""}${image ? `<img alt="The model" src="${image}">` : ""}`;
}

exports.activate = (context) => {
  context.subscriptions.push(
    vscode.commands.registerCommand("modelviz.showPicture", showPicture),
    vscode.commands.registerCommand("modelviz.restart", start),
    vscode.commands.registerCommand("modelviz.save", async (uri) => (await vscode.workspace.openTextDocument(uri)).save()),
    vscode.window.onDidChangeActiveTextEditor(follow),
    vscode.window.onDidChangeActiveColorTheme(drawSoon),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("modelviz") && start()),
  );
  return start();
};

exports.deactivate = stop;
