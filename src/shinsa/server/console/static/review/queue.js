// A review queue. The server assigns one answer at a time, and sends a hidden verdict only after the label.
import { EditedDocument, isSameValue } from "../editing/document.js";
import { loadDraft } from "../editing/drafts.js";
import { connectPanels, requireReviewerName } from "../editing/panels.js";
import { flushQueue, getReviewerName } from "../editing/queue.js";
import { formatMessage, sendRequest, showToast } from "../shell.js";
import { promptForCorrection } from "./correction.js";
import { bindActions } from "./keys.js";
import { LabelEdits } from "./label_edits.js";

const POLL_MS = 5000, TIMEOUT_MS = 8000, DOUBLE_CLICK_MS = 400, PREFETCH_COUNT = 10;
const $ = (id) => document.getElementById(id);
const root = $("queue");
const { messages, kind, overlap, query, context } = JSON.parse(root?.dataset.options ?? "{}");
const edited = root && new EditedDocument(JSON.parse(root.dataset.snapshot), context), edits = new LabelEdits(edited);
const entries = [...document.querySelectorAll("[data-answer]")];
// The last HTML of each card, for use while offline.
const cachedCards = new Map();
let currentEntry, card, isBusy, isWaitingForCard, furthestIndex = 0, statisticsRequestId = 0, serverDoneKeys = new Set();

const getKey = (entry) => entry.dataset.answer;
const getDraftKey = (entry) => `${edited.id} ${getKey(entry)} ${getReviewerName()}`;
const getButton = (action) => root.querySelector(`[data-action=${action}]`) ?? {};
const parseHtml = (html) => Object.assign(document.createElement("template"), { innerHTML: html }).content.firstElementChild;

/** Resolves to the response's text, or to null if the request fails. */
const fetchText = (path, options) =>
  sendRequest(`${location.pathname}/${path}?${query}`, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) }).then((response) => response.text()).catch(() => null);

async function fetchCard(entry) {
  const html = await fetchText(`answers/${getKey(entry)}`);
  if (html !== null) cachedCards.set(entry, html);
  return html;
}

function listOpenEntries() {
  const labelsByTarget = edits.groupLabels(), name = getReviewerName();
  const completesEntry = (label) => (kind === "disagreements" ? label.precedence : !overlap || label.reviewer === name);
  return entries.filter((entry) => !serverDoneKeys.has(getKey(entry)) && !labelsByTarget.get(getKey(entry))?.some(completesEntry));
}

function render() {
  const openEntries = new Set(listOpenEntries()), doneCount = entries.length - openEntries.size;
  $("progress").textContent = formatMessage(messages.progress, { done: doneCount, total: entries.length });
  root.querySelector("progress").value = doneCount;
  entries.forEach((entry, index) => {
    entry.toggleAttribute("data-done", !openEntries.has(entry));
    // A random sample is labelled in order, because skipping hard cases would bias it.
    entry.disabled = kind === "random" && openEntries.has(entry) && index > furthestIndex;
    entry.ariaCurrent = entry === currentEntry ? "true" : null;
  });
  const isEditable = currentEntry && getReviewerName();
  for (const action of ["pass", "fail", "correct"]) getButton(action).disabled = !isEditable || "clicked" in (getButton(action).dataset ?? {});
  for (const action of ["agree", "overrule"]) getButton(action).disabled = !isEditable || card.judged === null || "clicked" in (getButton(action).dataset ?? {});
  getButton("undo").disabled = !edits.canUndo;
  for (const button of $("card").querySelectorAll("[data-value]")) {
    const label = edits.getOwnLabel(button.closest("[data-target]").dataset.target);
    button.ariaPressed = Boolean(label) && Number(label.value) === Number(JSON.parse(button.dataset.value));
    button.disabled = !isEditable;
  }
}

async function openEntry(entry, isShared = false) {
  const html = entry && ((await fetchCard(entry)) ?? cachedCards.get(entry));
  if (html) {
    $("card").innerHTML = html;
    card = JSON.parse($("card").firstElementChild.dataset.card);
    for (const details of $("card").querySelectorAll("details.score:only-of-type, details.agent:first-child")) details.open = true;
    entry.closest("ol").scrollTop = entry.parentElement.offsetTop - 120;
    // Scroll up only as far as the card. On a phone, the page's header would push it off the screen.
    scrollBy(0, Math.min(0, root.getBoundingClientRect().top));
  }
  currentEntry = html ? entry : undefined;
  isWaitingForCard = Boolean(entry && !html);
  $("card").hidden = !html;
  $("waiting").hidden = !isWaitingForCard;
  $("finished").hidden = Boolean(entry);
  $("shared").hidden = !(html && isShared);
  render();
}

/** Leases one of `candidates`. Resolves to it, to undefined if none is free, or to null without a connection. */
async function requestAssignment(candidates) {
  const assignment = JSON.parse(await fetchText("assignment", { json: { keys: candidates.map(getKey) } }));
  for (const key of assignment?.done ?? []) serverDoneKeys.add(key);
  return assignment && candidates.find((entry) => getKey(entry) === assignment.key);
}

/** Opens an answer that no other reviewer has on screen or, if there is none, one that is still open. */
async function openNextEntry() {
  const start = kind === "random" ? 0 : entries.indexOf(currentEntry) + 1;
  const listCandidates = () => {
    const openEntries = listOpenEntries();
    return [...openEntries.filter((entry) => entries.indexOf(entry) >= start), ...openEntries.filter((entry) => entries.indexOf(entry) < start)];
  };
  // The label must arrive before its lease is released.
  await Promise.race([flushQueue(), new Promise((resolve) => setTimeout(resolve, TIMEOUT_MS))]);
  const assigned = await requestAssignment(listCandidates()), candidates = listCandidates(), entry = assigned ?? candidates[0];
  furthestIndex = Math.max(furthestIndex, entries.indexOf(entry));
  await openEntry(entry, assigned === undefined);
  prefetchCards(candidates.slice(0, PREFETCH_COUNT));
}

async function prefetchCards(upcomingEntries) {
  for (const entry of upcomingEntries) if (!cachedCards.has(entry) && (await fetchCard(entry)) === null) return;
}

/** Updates the statistics and the current card's labels. The rest of the card stays, with its scroll position. */
async function refreshPanels() {
  const requestId = ++statisticsRequestId, entry = currentEntry;
  if (!(await flushQueue())) return;
  const [figuresHtml, cardHtml] = await Promise.all([fetchText("figures"), entry && fetchCard(entry)]);
  if (requestId !== statisticsRequestId || !figuresHtml) return;
  $("figures").innerHTML = figuresHtml;
  serverDoneKeys = new Set($("figures").firstElementChild.dataset.done.split(" "));
  if (cardHtml && entry === currentEntry) {
    const newPanels = parseHtml(cardHtml).querySelectorAll(".reviewer-labels");
    $("card").querySelectorAll(".reviewer-labels").forEach((panel, index) => panel.isEqualNode(newPanels[index]) || panel.replaceWith(newPanels[index]));
  }
  render();
}

function showStatus(entry, message, tone = "skipped", name = "") {
  $("last").textContent = formatMessage(messages[message], { id: entry.dataset.id, name });
  $("last").className = `small toned ${tone}`;
}

/** Compares the label with other reviewers' and with the judge's verdict, which a blind card reveals only now. */
async function reportAgreement(entry, value) {
  const status = $("last").textContent, html = (await flushQueue()) && (await fetchCard(entry));
  if (!html || $("last").textContent !== status) return;
  const { judged, dissenters } = JSON.parse(parseHtml(html).dataset.card);
  if (dissenters.length) showStatus(entry, "disputed", "inconclusive", dissenters.join(", "));
  else if (typeof value === "boolean" && judged !== null) showStatus(entry, value === judged ? "agreed" : "differed", value === judged ? "passed" : "inconclusive");
}

function buildLabelChanges(target, title, fields) {
  if (fields && kind === "disagreements") fields = { ...fields, precedence: edits.computeTopPrecedence(target) };
  return edits.buildLabelChanges(target, title, fields);
}

async function submitDecision(fields, referenceChanges = []) {
  const entry = currentEntry;
  edits.submit(entry, buildLabelChanges(getKey(entry), entry.dataset.id, fields), referenceChanges);
  showStatus(entry, "labelled");
  await openNextEntry();
  reportAgreement(entry, fields.value);
}

async function undo() {
  const entry = edits.undo();
  serverDoneKeys.delete(getKey(entry));
  showStatus(entry, "undone");
  await flushQueue();
  await Promise.all([openEntry(entry), requestAssignment([entry])]);
}

async function correct() {
  const entry = currentEntry, item = card.referenceId, correction = edited.items.get(item);
  const currentBase = { isCorrected: Boolean(correction), references: card.references && (correction?.references ?? card.references) };
  const result = await promptForCorrection(edits.getOwnLabel(getKey(entry)), currentBase, getDraftKey(entry));
  if (!result) return;
  const { references, base: { isCorrected, references: shownReferences }, ...fields } = result;
  // `old` is what the dialog showed, so that another reviewer's correction in the meantime is a conflict.
  const change = isCorrected ? { item, field: "references", old: shownReferences, new: references } : { item, field: null, old: null, new: { title: entry.dataset.id, references } };
  const referenceChanges = isSameValue(references, shownReferences && shownReferences.filter(Boolean)) ? [] : [change];
  if (fields.value !== null) return submitDecision(fields, referenceChanges);
  edits.submit(entry, referenceChanges);
  await flushQueue();
  await openEntry(entry);
}

/** Handles the card's buttons: a rubric's value, and the precedence or removal of the reviewer's own label. */
function editCardLabel(button) {
  const { target, title } = button.closest("[data-target]").dataset, { value, edit } = button.dataset;
  if (!value && !edits.getOwnLabel(target)) return;
  const fields = value ? { value: JSON.parse(value) } : { precedence: edit === "prefer" ? edits.computeTopPrecedence(target) : 0 };
  const isRemoved = edit === "remove" || button.ariaPressed === "true";
  serverDoneKeys.delete(getKey(currentEntry));
  edits.submit(currentEntry, value ? buildLabelChanges(target, title, isRemoved ? null : fields) : edits.buildLabelChanges(target, title, isRemoved ? null : fields));
}

function moveSelection(offset) {
  const entry = entries[(currentEntry ? entries.indexOf(currentEntry) : entries.length) + offset];
  return entry && !entry.disabled && openEntry(entry);
}

/** Ignores input while an action runs: a key pressed before the next answer loads cannot refer to it. */
const runExclusively = (callback) => async () => {
  if (isBusy) return;
  root.ariaBusy = isBusy = true;
  try {
    await callback();
  } catch (error) {
    showToast(error.message, "failed");
  }
  root.ariaBusy = isBusy = false;
};

/** The second click of a double click or double tap would label the next answer unseen. */
function blockDoubleClick(event) {
  const button = event.target.closest(".commands .decision, [data-value], [data-edit]");
  if (!button || !event.detail) return;
  if (event.detail > 1) return event.stopPropagation();
  if (!button.matches(".decision")) return;
  button.dataset.clicked = "";
  setTimeout(() => (delete button.dataset.clicked, render()), DOUBLE_CLICK_MS);
}

function poll() {
  if (document.hidden) return;
  if (isWaitingForCard) runExclusively(openNextEntry)();
  else if (currentEntry && (!isBusy || $("correcting").open)) requestAssignment([currentEntry]);
  if (!isBusy) refreshPanels();
}

async function initialize() {
  connectPanels(edited);
  edited.addEventListener("change", () => (render(), refreshPanels()));
  if (!getReviewerName()) await openEntry(listOpenEntries()[0]);
  await requireReviewerName();
  currentEntry = undefined; // The preview behind the name dialog is still open for review, so it must not be skipped.
  const draftEntry = entries.find((entry) => loadDraft(getDraftKey(entry)));
  await (draftEntry ? Promise.all([openEntry(draftEntry), requestAssignment([draftEntry])]) : openNextEntry());
  refreshPanels();
  setInterval(poll, POLL_MS);
  addEventListener("online", poll);
  addEventListener("pagehide", () => fetchText("assignment", { json: { keys: [] }, keepalive: true }));
  if (draftEntry && currentEntry) await correct();
}

document.querySelector("form.choices")?.addEventListener("change", (event) => event.currentTarget.submit());
if (root) {
  const actions = {
    pass: () => submitDecision({ value: true }),
    fail: () => submitDecision({ value: false }),
    agree: () => submitDecision({ value: card.judged }),
    overrule: () => submitDecision({ value: !card.judged }),
    back: () => moveSelection(-1),
    forward: () => moveSelection(1),
    rubrics: () => location.assign(`${root.dataset.rubrics}?${new URLSearchParams({ case: currentEntry?.dataset.id ?? "" })}`),
    correct,
    undo,
  };
  bindActions(Object.fromEntries(Object.entries(actions).map(([name, callback]) => [name, runExclusively(callback)])));
  root.addEventListener("click", blockDoubleClick, { capture: true });
  $("card").addEventListener("click", ({ target }) => target.matches("[data-value], [data-edit]") && !isBusy && editCardLabel(target));
  for (const entry of entries) entry.addEventListener("click", runExclusively(() => openEntry(entry)));
  runExclusively(initialize)();
}
