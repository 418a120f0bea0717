// The offline queue of operations. It lives in localStorage, one entry an operation, and every tab and page sends all
// of it in order. Two tabs may send the same operation: its idempotency key makes that harmless.
import { sendRequest } from "../shell.js";

const PREFIX = "shinsa operation ";
const RETRY_MS = 1500, DEBOUNCE_MS = 400, TIMEOUT_MS = 20000;
const MAX_BATCH_SIZE = 100, MAX_BATCH_CHARS = 200_000;
// Browsers limit the bodies of keepalive requests to 64 KiB in total, and a character takes up to 3 bytes.
const MAX_KEEPALIVE_CHARS = 20_000;
// These statuses refuse the request's content, so a retry would be refused too.
const REFUSAL_STATUSES = [400, 413, 422];

/** Emits "change" when an operation is queued or acknowledged in any tab, or when the connection state changes. */
export const queueEvents = new EventTarget();
const emitChange = () => queueEvents.dispatchEvent(new Event("change"));

// Entries that localStorage refused, when it is full. They are lost if the page closes before they are sent.
const volatileEntries = new Map();
let failure = null, pendingFlush = null, reviewerName = "", timer;

// The cookie can expire while a page is open, and the server rejects an operation without a name.
export const getReviewerName = () => (reviewerName = decodeURIComponent(document.cookie.match(/(?:^|; )shinsa_name=([^;]*)/)?.[1] ?? "") || reviewerName);
// crypto.randomUUID is missing on a plain HTTP origin.
export const createKey = () => Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");

/** Returns the queued entries, oldest first. Each is {operation, sequence, group, isSent}. */
export function listEntries() {
  const stored = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX)).map((key) => JSON.parse(localStorage.getItem(key)));
  return [...stored.filter((entry) => entry && !volatileEntries.has(entry.operation.key)), ...volatileEntries.values()].sort((a, b) => a.sequence - b.sequence);
}

function writeEntry(entry) {
  try {
    localStorage.setItem(PREFIX + entry.operation.key, JSON.stringify(entry));
    volatileEntries.delete(entry.operation.key);
  } catch {
    volatileEntries.set(entry.operation.key, entry);
  }
}

function removeEntry(key) {
  localStorage.removeItem(PREFIX + key);
  volatileEntries.delete(key);
}

/** Returns "saved" only if the server has every operation; else "saving", "offline", "unauthenticated" or "unsaved". */
export const getSaveStatus = () => (listEntries().length ? (failure ?? "saving") : "saved");

/**
 * Queues `operation` durably before it returns. If the last entry has the same `group` and was never sent, the two
 * become one operation, so that typing does not queue an operation for each keystroke. Returns the keys it replaced.
 */
export function enqueueOperation(operation, group) {
  const last = listEntries().at(-1), replacedKeys = [];
  if (!last) failure = null;
  operation.key = createKey();
  operation.by = getReviewerName();
  if (group && last?.group === group && !last.isSent && last.operation.document === operation.document && last.operation.by === operation.by) {
    operation.base_revision = last.operation.base_revision;
    operation.changes = combineChanges(last.operation.changes, operation.changes);
    replacedKeys.push(last.operation.key);
  }
  writeEntry({ operation, sequence: Math.max(Date.now(), (last?.sequence ?? 0) + 1), group, isSent: false });
  replacedKeys.forEach(removeEntry);
  emitChange();
  clearTimeout(timer);
  timer = setTimeout(flushQueue, group ? DEBOUNCE_MS : 0);
  return replacedKeys;
}

/** Returns changes with the effect of `first` followed by `second`. */
export function combineChanges(first, second) {
  const changes = [...first];
  for (const change of second) {
    const index = changes.findLastIndex(({ item, field }) => item === change.item && (field === change.field || field === null || change.field === null));
    if (index >= 0 && changes[index].field === change.field) changes[index] = { ...change, old: changes[index].old };
    else changes.push(change);
  }
  return changes;
}

/** Sends the queue, and resolves to whether the server has all of it. After a failure it retries on a timer. */
export function flushQueue() {
  clearTimeout(timer);
  return (pendingFlush ??= sendEntries().finally(() => (pendingFlush = null)));
}

/** Returns the oldest operations that fit in `maxChars`, at least one, and marks them as sent. */
function takeBatch(maxChars) {
  let charCount = 0;
  const batch = listEntries().slice(0, MAX_BATCH_SIZE).filter((entry, index) => (charCount += JSON.stringify(entry).length) < maxChars || !index);
  for (const entry of batch) if (!entry.isSent) writeEntry({ ...entry, isSent: true });
  return batch.map((entry) => entry.operation);
}

// The server's JSON decoder refuses a lone surrogate, which is left when an emoji is cut in half.
const replaceLoneSurrogates = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);

async function postOperations(operations, keepalive = false) {
  const json = JSON.parse(JSON.stringify({ operations }, replaceLoneSurrogates));
  const response = await sendRequest("/console/operations", { json, keepalive, signal: AbortSignal.timeout(TIMEOUT_MS) });
  Object.keys((await response.json()).statuses).forEach(removeEntry);
}

/** Returns a plain-text copy of a refused operation. The server logs it as rejected, so it stays visible. */
function buildRejectedCopy({ key, document, changes, context, by }, error) {
  const text = changes.map((change) => (typeof change.new === "string" ? change.new : JSON.stringify(change.new))).join("\n");
  const change = { item: key, field: "text", old: null, new: text.slice(0, MAX_BATCH_CHARS) };
  const textContext = Object.fromEntries(Object.entries(context ?? {}).map(([name, value]) => [name, String(value)]));
  return { key, document: String(document).slice(0, 1000), base_revision: 0, changes: [change], context: textContext, by: by.slice(0, 60), error };
}

/** Sends `operations`. If they are refused, isolates the cause, so that it does not block the others. */
async function sendBatch(operations) {
  try {
    await postOperations(operations);
  } catch (error) {
    if (!REFUSAL_STATUSES.includes(error.status)) throw error;
    if (operations.length === 1) return postOperations([buildRejectedCopy(operations[0], error.message || `HTTP ${error.status}`)]);
    for (const operation of operations) await sendBatch([operation]);
  }
}

async function sendEntries() {
  for (let operations; (operations = takeBatch(MAX_BATCH_CHARS)).length; emitChange()) {
    try {
      await sendBatch(operations);
      failure = null;
    } catch (error) {
      if (error.status === 401) failure = "unauthenticated";
      else failure = error.status < 500 ? "unsaved" : "offline";
      emitChange();
      clearTimeout(timer);
      timer = setTimeout(flushQueue, RETRY_MS);
      return false;
    }
  }
  return true;
}

addEventListener("storage", (event) => {
  if (!event.key?.startsWith(PREFIX)) return;
  emitChange();
  // The other tab normally sends it. This timer covers the case where that tab closes first.
  clearTimeout(timer);
  timer = setTimeout(flushQueue, RETRY_MS);
});
addEventListener("online", flushQueue);
document.addEventListener("visibilitychange", () => {
  // A hidden page may be closing, and only a keepalive request outlives it. If that fails, the entries stay queued.
  if (document.hidden && listEntries().length) postOperations(takeBatch(MAX_KEEPALIVE_CHARS), true).then(emitChange, () => {});
  else flushQueue();
});
addEventListener("beforeunload", (event) => volatileEntries.size && event.preventDefault());
flushQueue();
