// The step editor: the video, timeline, list and form all render one draft and one selected step.
import { EditedDocument } from "../editing/document.js";
import { buildFieldChange, showField } from "../editing/fields.js";
import { connectPanels, requireReviewerName } from "../editing/panels.js";
import { flushQueue } from "../editing/queue.js";
import { formatMessage, sendRequest, showToast } from "../shell.js";
import { bindActions } from "./keys.js";
import { EXTRA_PREFIX, buildAddition, buildApproval, buildMerge, buildReplacement, buildReset, buildRevocation, buildSplit, listExtraFields, listStepsByTime } from "./step_changes.js";
import { MIN_STEP_SECONDS, Tracks, formatTime, createElement, roundTime } from "./tracks.js";

const $ = (id) => document.getElementById(id);
const root = $("editor"), video = root.querySelector("video"), form = $("step"), fields = form.elements;
const messages = JSON.parse(root.dataset.messages), editorUrl = root.dataset.url;
const { snapshot, context, agentSteps, expected, findings, duration, ...initialState } = JSON.parse(root.dataset.initial);
const FLAG_WEIGHTS = { contradicted: 8, outside: 8, cannot_tell: 4, error: 4, split: 2, unknown: 1, object: 1 };
const FIELDS = ["title", "description", "hand", "action", "object", "start", "end"];
const extraFieldNames = new Set();
const KEPT_DRAFT_KEY = `shinsa kept draft ${editorUrl}`;

const edited = new EditedDocument(snapshot, context);
const tracks = new Tracks(duration, expected, { select: (id) => selectStep(id, false), seek, moveEdge });
let steps = [], { hasTruth } = initialState, truthRevision = edited.revision;
let selectedId, stopTime, renderedFrameTimes, timeEdit, timeBeforeTyping;

const getSelectedStep = () => steps.find((step) => step.id === selectedId);
const isFullyApproved = () => steps.length > 0 && steps.every((step) => step.approved);
const findOriginalStep = (step) => agentSteps.find((candidate) => candidate.origin === step.origin);
const sumWeights = (flags) => flags.reduce((sum, flag) => sum + FLAG_WEIGHTS[flag], 0);
const createBadge = (tone, text) => createElement("span", `badge ${tone}`, text);

function getReviewFlags(step) {
  const { verdict, split } = findings[step.origin] ?? {};
  const stepFlags = [step.start >= duration && "outside", step.hand === "unknown" && "unknown", step.object === "unknown" && "object"];
  return [verdict, split && "split", ...stepFlags].filter((flag) => flag in FLAG_WEIGHTS);
}

function getTone(step) {
  const totalWeight = sumWeights(getReviewFlags(step));
  return step.approved ? "passed" : totalWeight >= FLAG_WEIGHTS.contradicted ? "failed" : totalWeight ? "inconclusive" : "skipped";
}

/** Returns the steps in list order. Ranks use the agent's original step, so that edits do not reorder the list. */
function listSteps() {
  const rank = (step) => ($("doubtful-first").checked ? sumWeights(getReviewFlags(findOriginalStep(step) ?? step)) : 0);
  return steps.toSorted((a, b) => rank(b) - rank(a));
}

function createRow(step) {
  const notes = step.approved ? [createBadge("passed", messages.approved)] : getReviewFlags(step).slice(0, 1).map((flag) => createBadge(getTone(step), messages[flag]));
  const time = createElement("span", "muted mono", `${formatTime(step.start)}–${formatTime(step.end)}`);
  const button = createElement("button", "", time, createElement("span", "clipped", step.title), ...notes);
  Object.assign(button, { ariaCurrent: step.id === selectedId ? "true" : null, onclick: () => selectStep(step.id) });
  button.dataset.id = step.id;
  return createElement("li", "", button);
}

function renderFinding(step) {
  const finding = findings[step.origin], [badges, reason, note] = $("finding").children;
  $("finding").hidden = !finding;
  if (finding) {
    const tone = { supported: "passed", contradicted: "failed" }[finding.verdict] ?? "inconclusive", originalStep = findOriginalStep(step);
    $("finding").className = `whole ${tone}`;
    badges.replaceChildren(createBadge(tone, messages[finding.verdict]), ...(finding.needs ? [createElement("span", "chip", messages[finding.needs])] : []));
    reason.textContent = finding.reason;
    note.textContent = [...FIELDS, ...extraFieldNames].every((name) => originalStep[name] === step[name]) ? "" : formatMessage(messages.changed, originalStep);
  }
  // Show the frames that the judge cited, or else four evenly spaced frames.
  const defaultTimes = [1, 3, 5, 7].map((eighth) => roundTime(step.start + ((step.end - step.start) * eighth) / 8));
  const times = finding?.times?.slice(0, 4) ?? defaultTimes;
  if (tracks.dragging || renderedFrameTimes === (renderedFrameTimes = String(times))) return;
  $("frames").replaceChildren(...times.map((time) => {
    const image = Object.assign(new Image(), { src: `${editorUrl}/frame?at=${time}`, alt: "" });
    return Object.assign(createElement("button", "", image, createElement("span", "", formatTime(time))), { type: "button", onclick: () => seek(time) });
  }));
}

/** Returns whether `step` comes from this run. A stored draft may number its steps, without the analysis's fingerprint. */
function isFromThisRun({ id, origin }) {
  return [agentSteps, expected].some((source) => source.some((step, index) => step.id === id || (step.origin === origin && id === `${step.id.split("-")[0]}-${index}`)));
}

function renderTruth() {
  $("truth").textContent = isFullyApproved() ? messages.isTruth : hasTruth ? messages.wasTruth : messages.noTruth;
  $("truth").className = `small toned ${isFullyApproved() ? "passed" : hasTruth ? "inconclusive" : "skipped"}`;
  $("exports").hidden = !hasTruth && !isFullyApproved();
}

/** Adds an input for each extra field that any step has had, and returns the names of those inputs. */
function addExtraInputs() {
  for (const name of [...agentSteps, ...steps].flatMap(listExtraFields)) {
    if (extraFieldNames.has(name)) continue;
    extraFieldNames.add(name);
    const input = Object.assign(createElement("textarea", ""), { name, rows: 1, maxLength: 10000 });
    $("removed").before(createElement("label", "field whole", name.slice(EXTRA_PREFIX.length), input));
  }
  return extraFieldNames;
}

function render() {
  steps = listStepsByTime(edited);
  // If another reviewer removes the step that has the focus, the form keeps it, so typing never reaches another step.
  const isFormOrphaned = Boolean(selectedId) && !getSelectedStep() && form.contains(document.activeElement);
  const listedSteps = listSteps(), step = getSelectedStep() ?? (isFormOrphaned ? undefined : listedSteps[0]);
  if (!isFormOrphaned) selectedId = step?.id;
  $("steps").replaceChildren(...listedSteps.map(createRow));
  $("progress").textContent = formatMessage(messages.progress, { done: steps.filter(({ approved }) => approved).length, total: steps.length });
  $("other-draft").hidden = !agentSteps.length || !steps.length || steps.some(isFromThisRun) || KEPT_DRAFT_KEY in localStorage;
  $("removed").hidden = !isFormOrphaned;
  form.hidden = !selectedId;
  root.querySelector("[data-action=undo]").disabled = !edited.canUndo;
  root.querySelector("[data-action=redo]").disabled = !edited.canRedo;
  renderTruth();
  tracks.draw(steps, selectedId, getTone);
  if (!step) return;
  for (const name of [...FIELDS, ...addExtraInputs()]) showField(fields[name], step.id, name, step[name]);
  renderFinding(step);
}

async function handleChange({ detail }) {
  if (!detail.isLocal && getSelectedStep() && !edited.items.has(selectedId) && !edited.conflicts.some(({ isMine }) => isMine)) showToast(messages.removed, "failed");
  render();
  const { revision } = edited;
  if (revision === truthRevision) return;
  const state = isFullyApproved() ? { truth: steps } : await sendRequest(`${editorUrl}/state`).then((response) => response.json()).catch(() => null);
  if (!state || revision !== edited.revision) return;
  [hasTruth, truthRevision] = [Boolean(state.truth), revision];
  renderTruth();
}

function selectStep(id, shouldSeek = true) {
  if (form.contains(document.activeElement)) document.activeElement.blur();
  selectedId = id;
  render();
  const item = $("steps").querySelector("[aria-current]")?.parentElement;
  if (item) $("steps").scrollTop = item.offsetTop - 80;
  if (shouldSeek && getSelectedStep()) seek(getSelectedStep().start);
}

function seek(time) {
  stopTime = undefined;
  tracks.setPlayhead((video.currentTime = Math.max(0, Math.min(duration, time))));
}

/** Submits `changes` as one operation, and selects the last step that they leave. */
function submitAndSelect(action, changes) {
  selectedId = changes.findLast((change) => change.new)?.item;
  edited.submit(action, changes);
  render();
}

/** Submits changes to one step's fields. Consecutive edits with the same `group` are one undo step. */
function submitEdit(changes, group) {
  const [{ item }] = changes;
  if (changes.some((change) => change.old !== change.new)) edited.submit("edit", [...changes, buildRevocation(item)], { group: group && `${item} ${group}` });
}

function setField(name, value, group) {
  if (getSelectedStep()) submitEdit([edited.buildChange(selectedId, name, value)], group);
}

const isValidTime = (time) => time >= 0 && time <= duration;

/** Applies a typed start or end. If it passes the other edge, that edge moves too and the step keeps its length. */
function applyTypedTime(input) {
  const step = getSelectedStep(), time = isValidTime(input.valueAsNumber) ? input.valueAsNumber : timeBeforeTyping, otherEdge = input.name === "start" ? "end" : "start";
  const changes = [buildFieldChange(input, time)];
  if (step) {
    // Each keystroke starts from the step as it was before the first, so the "1" of "19" has no lasting effect.
    if (timeEdit?.result !== step[otherEdge]) timeEdit = { original: step[otherEdge], length: Math.max(step.end - step.start, MIN_STEP_SECONDS) };
    const { original, length } = timeEdit;
    if (otherEdge === "end") timeEdit.result = time < original ? original : Math.max(time, roundTime(Math.min(duration, time + length)));
    else timeEdit.result = time > original ? original : roundTime(Math.max(0, time - length));
    changes.push(edited.buildChange(step.id, otherEdge, timeEdit.result));
  }
  submitEdit(changes, input.name);
  render(); // An invalid time may change nothing, and the input must still be reset when it loses the focus.
  seek(time);
}

function moveEdge(edge, time, editGroup) {
  if (!getSelectedStep()) return;
  const { start, end } = getSelectedStep();
  time = edge === "start" ? Math.max(0, Math.min(time, end - MIN_STEP_SECONDS)) : Math.max(Math.min(time, duration), start + MIN_STEP_SECONDS);
  setField(edge, roundTime(time), editGroup);
  seek(time);
}

function approve(candidates) {
  const untitled = candidates.find((step) => !step.title.trim());
  if (untitled) return selectStep(untitled.id), showToast(messages.untitled, "failed");
  edited.submit("approve", buildApproval(candidates));
  const order = listSteps(), index = order.indexOf(getSelectedStep());
  selectStep([...order.slice(index), ...order].find((step) => !step.approved)?.id ?? selectedId);
}

function splitStep(step) {
  const isInside = video.currentTime >= step.start + MIN_STEP_SECONDS && video.currentTime <= step.end - MIN_STEP_SECONDS;
  if (isInside) submitAndSelect("split", buildSplit(step, roundTime(video.currentTime)));
  else showToast(messages.unsplit, "inconclusive");
}

function mergeWithNext(step) {
  const next = steps[steps.indexOf(step) + 1];
  if (next) submitAndSelect("merge", buildMerge(step, next));
}

function addStep() {
  const start = roundTime(Math.max(0, Math.min(video.currentTime, duration - 1)));
  const end = steps.find((step) => step.start > start + MIN_STEP_SECONDS)?.start ?? roundTime(Math.min(duration, start + 3));
  submitAndSelect("add", buildAddition(start, end, messages.newStep));
  editTitle();
}

/** Opens a dialog, and resolves to the value of the chosen button. That is empty for Cancel. */
function promptForChoice(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

async function resetSteps(newSteps) {
  const changes = buildReset(steps, newSteps);
  if (!(await promptForChoice($("reset")))) return;
  edited.submit("reset", changes);
  selectStep(listSteps()[0]?.id);
}

function keepDraft() {
  $("other-draft").hidden = true;
  localStorage.setItem(KEPT_DRAFT_KEY, "true");
}

function editTitle() {
  fields.title.focus();
  fields.title.select();
}

function removeStep(step) {
  const order = listSteps(), index = order.indexOf(step);
  edited.submit("delete", [buildReplacement(step, null)]);
  selectStep((order[index + 1] ?? order[index - 1])?.id);
}

function play(step) {
  if (!video.paused) return video.pause();
  if (step && (video.currentTime < step.start || video.currentTime >= step.end - MIN_STEP_SECONDS)) seek(step.start);
  stopTime = step?.end;
  video.play().catch(() => {}); // play() rejects if the video is paused before playback starts.
}

function trackPlayback() {
  const time = video.currentTime, containsPlayhead = (step) => step && step.start <= time && time < step.end;
  tracks.setPlayhead(time);
  if (video.paused) return;
  if (time >= stopTime) video.pause(), (stopTime = undefined);
  else if (stopTime === undefined && !containsPlayhead(getSelectedStep()) && !form.contains(document.activeElement) && steps.some(containsPlayhead)) selectStep(steps.find(containsPlayhead).id, false);
  requestAnimationFrame(trackPlayback);
}

/** Resolves to whether the server's ground truth is what the reviewer means to use. */
async function confirmTruth() {
  const choice = isFullyApproved() ? "current" : await promptForChoice($("unapproved"));
  if (!choice) return false;
  if (choice === "approve") approve(steps);
  if (choice === "approve" && !isFullyApproved()) return false;
  const isSaved = await flushQueue();
  if (isSaved) await edited.refresh();
  if (isSaved && (choice === "previous" || isFullyApproved())) return true;
  showToast(messages.unsaved, "failed");
  return false;
}

async function downloadManual(event) {
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  if (event.detail < 2 && (await confirmTruth())) Object.assign(document.createElement("a"), { href: link.href, download: "" }).click();
}

async function reevaluate() {
  const button = document.querySelector("[data-action=reevaluate]");
  button.disabled = true;
  try {
    if (await confirmTruth()) return location.assign((await (await sendRequest(root.dataset.reevaluateUrl, { json: {} })).json()).next);
  } catch (error) {
    showToast(error.message, "failed");
  }
  button.disabled = false;
}

/** Shows the step that an undo or a redo changed. */
function navigateHistory(direction) {
  const previousSteps = new Set(steps.map((step) => JSON.stringify(step)));
  edited[direction]();
  selectStep(steps.find((step) => !previousSteps.has(JSON.stringify(step)))?.id ?? selectedId, false);
}

const withSelectedStep = (callback) => (...args) => getSelectedStep() && callback(getSelectedStep(), ...args);
const getIncrement = (isShiftPressed) => (isShiftPressed ? 1 : 0.1);
const createNudgeAction = (edge, sign) => withSelectedStep((step, isShiftPressed) => moveEdge(edge, step[edge] + sign * getIncrement(isShiftPressed), edge));
const createSelectAction = (offset) => () => selectStep(listSteps()[listSteps().indexOf(getSelectedStep()) + offset]?.id ?? selectedId);
const actions = {
  approve: withSelectedStep((step) => approve([step])), approveAll: () => approve(steps),
  play: () => play(getSelectedStep()), split: withSelectedStep(splitStep), merge: withSelectedStep(mergeWithNext), remove: withSelectedStep(removeStep), add: addStep, reevaluate,
  setStart: () => moveEdge("start", video.currentTime), setEnd: () => moveEdge("end", video.currentTime),
  undo: () => navigateHistory("undo"), redo: () => navigateHistory("redo"),
  resetToAgentSteps: () => resetSteps(agentSteps), resetToExpected: () => resetSteps(expected), keepDraft,
};
const repeatableActions = {
  up: createSelectAction(-1), k: createSelectAction(-1), down: createSelectAction(1), j: createSelectAction(1), e: editTitle,
  left: (isShiftPressed) => seek(video.currentTime - getIncrement(isShiftPressed)), right: (isShiftPressed) => seek(video.currentTime + getIncrement(isShiftPressed)),
  z: createNudgeAction("start", -1), x: createNudgeAction("start", 1), c: createNudgeAction("end", -1), v: createNudgeAction("end", 1),
  l: () => setField("hand", "left"), r: () => setField("hand", "right"), b: () => setField("hand", "both"),
};

form.addEventListener("input", ({ target }) => (target.type === "number" ? applyTypedTime(target) : submitEdit([buildFieldChange(target)], target.name)));
form.addEventListener("change", ({ target }) => {
  if (target.type === "number" && !isValidTime(target.valueAsNumber)) showToast(formatMessage(messages.outOfRange, { duration: Math.floor(duration * 100) / 100 }), "failed");
});
form.addEventListener("focusin", ({ target }) => ([timeEdit, timeBeforeTyping] = [null, target.valueAsNumber]));
// The second click of a double click would approve, merge or delete a step that the reviewer has not seen.
root.addEventListener("click", (event) => event.detail > 1 && event.target.closest("[data-action]:not([data-action=undo], [data-action=redo])") && event.stopPropagation());
$("exports").addEventListener("click", downloadManual);
form.addEventListener("keydown", (event) => {
  // Ignore the Enter that confirms an IME composition.
  if (event.key !== "Enter" || event.isComposing || event.keyCode === 229 || !event.target.matches("input")) return;
  event.preventDefault();
  event.target.blur();
});
$("doubtful-first").addEventListener("change", () => render());
for (const name of ["play", "seeked"]) video.addEventListener(name, () => (name === "play" ? trackPlayback() : tracks.setPlayhead(video.currentTime)));
video.addEventListener("focus", () => video.matches(":focus-visible") || video.blur());

function checkPlayer() {
  if (!video.error && (video.videoWidth || !video.readyState)) return;
  if (video.src.endsWith("/copy")) showToast(messages.unplayable, "failed");
  else video.src = `${editorUrl}/copy`;
}
for (const name of ["error", "loadedmetadata"]) video.addEventListener(name, checkPlayer);
checkPlayer();
edited.addEventListener("change", handleChange);
render();
selectStep(listSteps().find((step) => !step.approved)?.id);

await requireReviewerName();
form.inert = false;
tracks.isEditable = true;
connectPanels(edited);
bindActions(actions, repeatableActions);
