// Sends a message and shows the reply as it streams. The server renders and escapes all of the reply's markup.

import { refresh } from "./actions.js";
import { MessageDraft } from "./message_draft.js";
import { sendRequest, setConnectionError, showToast } from "./shell.js";

// In base64, this many bytes are still within the request body limit.
const MAX_BYTES = 40_000_000;
const STATUS_POLL_MS = 3000;
const RESUME_SECONDS = 30 * 24 * 3600;
const isTouchScreen = matchMedia("(pointer: coarse)").matches;
const byId = (id) => document.getElementById(id);
const form = byId("composer"), textarea = form.elements.text;
const { agent, user, session } = form.dataset;
const sessionQuery = new URLSearchParams({ user, session });
const activeTurnUrl = `/console/agents/${agent}/active-turn?${sessionQuery}`;
const draft = new MessageDraft(`${agent} ${sessionQuery}`);
let isRunning = false;

function updateDraft(fields) {
  Object.assign(draft, fields);
  draft.saveText();
  draft.saveFiles();
  if (textarea.value !== draft.text) textarea.value = draft.text;
  byId("files").replaceChildren(...draft.files.map((file) => {
    const chip = Object.assign(document.createElement("button"), { type: "button", textContent: `${file.name} ✕`, title: form.dataset.remove });
    chip.addEventListener("click", () => updateDraft({ files: draft.files.filter((other) => other !== file) }));
    return chip;
  }));
}

function addFiles(event, source) {
  if (!source.files.length) return;
  event.preventDefault();
  const files = [...draft.files, ...source.files];
  if (files.reduce((sum, file) => sum + file.size, 0) > MAX_BYTES) showToast(form.dataset.tooLarge, "failed");
  else updateDraft({ files });
}

function readFilePart(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ inline_data: { mime_type: file.type || "application/octet-stream", data: reader.result.split(",").pop() } });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

async function* readJsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let remainder = "";
  for (let chunk; !(chunk = await reader.read().catch(() => ({ done: true }))).done; ) {
    const lines = (remainder + chunk.value).split("\n");
    remainder = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function scrollToBottom() {
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
}

function setRunning(value) {
  isRunning = value;
  byId("send").hidden = isRunning;
  Object.assign(byId("stop"), { hidden: !isRunning, disabled: true });
}

/** Shows the streamed updates in `pendingTurn`, and returns the last one, which has the turn's `state`. */
async function readUpdates(response, pendingTurn) {
  const partialText = pendingTurn.querySelector(".typing");
  for await (const update of readJsonLines(response)) {
    if (update.state) return update;
    if ("index" in update) {
      byId("stop").disabled = false;
      if (draft.attempt) updateDraft({ attempt: { ...draft.attempt, index: update.index } });
      // A retry replaces the failed turn.
      [...document.querySelectorAll("#turns > [data-state]")][update.index]?.remove();
    } else if ("html" in update) {
      pendingTurn.querySelector("[data-reply]").innerHTML = update.html;
      partialText.textContent = update.text;
    } else {
      partialText.append(update.text);
    }
    scrollToBottom();
  }
  throw new Error(byId("toast").dataset.offline);
}

/** Shows a turn from `responsePromise` until it ends. */
async function showTurn(prompt, responsePromise) {
  setRunning(true);
  byId("failure").hidden = true;
  const pendingTurn = byId("pending-turn").content.firstElementChild.cloneNode(true);
  pendingTurn.querySelector(".user .text").textContent = prompt;
  byId("turns").append(pendingTurn);
  scrollToBottom();
  const outcome = await responsePromise.then((response) => readUpdates(response, pendingTurn)).catch((error) => ({ error: error.message, status: error.status }));
  try {
    await refresh();
  } catch {
    if (outcome.state) pendingTurn.querySelector(".typing").classList.remove("typing");
    else pendingTurn.remove();
  }
  setRunning(false);
  finishAttempt(outcome);
  scrollToBottom();
}

/** Forgets the last message if the agent answered it. Otherwise returns it to the composer and offers a retry. */
function finishAttempt({ state, error, status } = {}) {
  const { attempt, attemptFiles } = draft;
  const turn = document.querySelectorAll("#turns > [data-state]")[attempt?.index];
  const isStored = turn && turn.dataset.prompt === attempt.text;
  if (isStored) state = turn.dataset.state;
  if (!attempt || state === "answered" || state === "stopped") {
    const composer = draft.isRestored && draft.text === attempt?.text ? { text: "", files: [] } : {};
    return updateDraft({ attempt: null, attemptFiles: [], isRestored: false, ...composer });
  }
  if (!draft.text && !draft.files.length) updateDraft({ text: attempt.text, files: attemptFiles, isRestored: true });
  if (state === "unsent" && !error) return;
  const failure = byId("failure"), { signedOut, unanswered } = failure.dataset;
  failure.querySelector("p").textContent = status === 401 ? signedOut : error ?? (isStored && turn.querySelector(".turn-error")?.textContent || unanswered);
  byId("sign-in").hidden = status !== 401;
  failure.hidden = false;
}

async function sendMessage(text, files, retry) {
  const index = retry?.index ?? document.querySelectorAll("#turns > [data-state]").length;
  updateDraft({ attempt: { index, text }, attemptFiles: files, isRestored: false });
  const responsePromise = Promise.all(files.map(readFilePart)).then((fileParts) => {
    const parts = [...(text ? [{ text }] : []), ...fileParts];
    return sendRequest(`/console/agents/${agent}/messages`, { json: { user, session, parts, retry } });
  });
  await showTurn([text, ...files.map((file) => file.name)].filter(Boolean).join("\n"), responsePromise);
}

function submitComposer(event) {
  event.preventDefault();
  const text = draft.text.trim(), { files } = draft;
  if (isRunning || !(text || files.length)) return;
  Object.assign(draft, { text: "", files: [] });
  sendMessage(text, files, draft.isRestored ? draft.attempt : null);
  if (!isTouchScreen) textarea.focus();
}

/** Updates the revision in the heading. It pauses during a turn, whose final refresh a poll would supersede. */
async function pollStatus() {
  if (!isRunning && !document.hidden) await refresh(`/console/agents/${agent}/status`).catch(setConnectionError);
  setTimeout(pollStatus, STATUS_POLL_MS);
}

setTimeout(pollStatus, STATUS_POLL_MS);
history.replaceState(null, "", `?${sessionQuery}`);
// The Playground tab reopens this session.
document.cookie = `shinsa_playground_${agent}=${sessionQuery}; path=/console/agents; max-age=${RESUME_SECONDS}; samesite=lax`;
byId("sign-in").search = new URLSearchParams({ next: location.pathname + location.search });
// A touch keyboard has no Shift+Enter, so Enter starts a new line there.
if (isTouchScreen) textarea.placeholder = textarea.ariaLabel;

form.addEventListener("submit", submitComposer);
textarea.value = draft.text ||= textarea.value;
textarea.addEventListener("input", () => {
  Object.assign(draft, { text: textarea.value, isRestored: draft.isRestored && Boolean(textarea.value) });
  draft.saveText();
});
textarea.addEventListener("keydown", (event) => {
  // Enter also confirms a conversion in Japanese input. Safari reports that only by the key code.
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229 && !isTouchScreen) submitComposer(event);
});
const picker = form.querySelector("[type=file]");
picker.addEventListener("change", (event) => {
  addFiles(event, picker);
  picker.value = "";
});
byId("attach").addEventListener("click", () => picker.click());
// Stop replaces Send, so it would receive the second click of a double click.
byId("stop").addEventListener("click", (event) => {
  if (event.detail < 2) sendRequest(activeTurnUrl, { method: "DELETE" }).catch((error) => showToast(error.message, "failed"));
});
byId("retry").addEventListener("click", (event) => {
  if (draft.isRestored && (draft.text.trim() || draft.files.length)) submitComposer(event);
  else sendMessage(draft.attempt.text, draft.attemptFiles, draft.attempt);
});
form.addEventListener("paste", (event) => event.clipboardData.getData("text") || addFiles(event, event.clipboardData));
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => addFiles(event, event.dataTransfer));

await draft.loadFiles();
updateDraft({});
const { activePrompt } = byId("turns").dataset;
if (activePrompt !== undefined && !isRunning) showTurn(activePrompt, sendRequest(activeTurnUrl));
else if (!isRunning) finishAttempt();
scrollToBottom();
