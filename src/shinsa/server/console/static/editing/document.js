// A document as a page edits it: the server's last snapshot with the queued operations applied on top.
import { sendRequest } from "../shell.js";
import { combineChanges, enqueueOperation, flushQueue, getReviewerName, listEntries, queueEvents } from "./queue.js";

const POLL_MS = 3000, TIMEOUT_MS = 20000;

const sortKeys = (_, value) => (value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value);
export const isSameValue = (a, b) => JSON.stringify(a ?? null, sortKeys) === JSON.stringify(b ?? null, sortKeys);
const getValue = (items, { item, field }) => (field === null ? items.get(item) : items.get(item)?.[field]) ?? null;
const invertChanges = (changes) => changes.toReversed().map((change) => ({ ...change, old: change.new, new: change.old }));

/** Emits "change" when `items` or `conflicts` may have changed. `event.detail.isLocal` is true for this page's edit. */
export class EditedDocument extends EventTarget {
  #snapshot;
  #context;
  // Queued operations, and acknowledged ones that the snapshot may not contain yet, by key.
  #overlay = new Map();
  #undoStack = [];
  #redoStack = [];
  #group;
  #isSubmitting = false;
  #activeRefresh = Promise.resolve();
  #waitingRefresh;
  #abortController = new AbortController();

  /** `snapshot` is the server's DocumentSnapshot. `context` is what the server needs to open the document. */
  constructor(snapshot, context = {}) {
    super();
    this.#snapshot = snapshot;
    this.#context = context;
    this.#readQueue();
    const { signal } = this.#abortController;
    queueEvents.addEventListener("change", () => this.#readQueue() && this.refresh(), { signal });
    const interval = setInterval(() => document.hidden || this.refresh(), POLL_MS);
    signal.addEventListener("abort", () => clearInterval(interval));
    this.refresh();
  }

  /** Stops polling. Queued operations are still sent. */
  close() { this.#abortController.abort(); }

  get id() { return this.#snapshot.document; }
  get revision() { return this.#snapshot.revision; }
  get canUndo() { return this.#undoStack.length > 0; }
  get canRedo() { return this.#redoStack.length > 0; }

  /** A Map from item id to fields. Do not mutate the fields. */
  get items() {
    const items = new Map(Object.entries(this.#snapshot.items));
    for (const { item, field, new: value } of [...this.#overlay.values()].flatMap((operation) => operation.changes)) {
      if (field !== null) items.has(item) && items.set(item, { ...items.get(item), [field]: value });
      else if (value === null) items.delete(item);
      else items.set(item, value);
    }
    return items;
  }

  /** Every reviewer's open conflicts. `isMine` marks those of this reviewer. */
  get conflicts() {
    const resolvedKeys = new Set([...this.#overlay.values()].map((operation) => operation.resolves));
    return this.#snapshot.conflicts.filter(({ key }) => !resolvedKeys.has(key)).map((conflict) => ({ ...conflict, isMine: conflict.by === getReviewerName() }));
  }

  /**
   * Returns the change that sets a field, or the whole item if `field` is null. A null item is deleted.
   * For typed text use fields.js instead: this change's `old` is the latest value, which a focused input may not show.
   */
  buildChange(item, field, value) {
    return { item, field, old: getValue(this.items, { item, field }), new: value ?? null };
  }

  /**
   * Submits `changes` as one operation. Consecutive ones with the same `group` are one undo step.
   * A change applies if the current value is its `old` or its `new`, so one from true to false never conflicts.
   */
  submit(action, changes, { group, resolves } = {}) {
    changes = changes.filter((change) => !isSameValue(change.old, change.new));
    if (!changes.length && !resolves) return;
    const items = this.items, undoableChanges = changes.filter((change) => !isSameValue(getValue(items, change), change.new));
    if (group && group === this.#group && this.canUndo) this.#undoStack.push(combineChanges(this.#undoStack.pop(), undoableChanges));
    else if (changes.length) this.#undoStack.push(undoableChanges);
    this.#redoStack = [];
    this.#enqueue(action, changes, group, resolves);
  }

  /** Reverts this page's last operation. If another reviewer has changed the same field since, that is a conflict. */
  undo() { this.#revert("undo", this.#undoStack, this.#redoStack); }
  redo() { this.#revert("redo", this.#redoStack, this.#undoStack); }

  resolveConflict(conflict, keepsMine) {
    this.submit("resolve", keepsMine ? conflict.changes : [], { resolves: conflict.key });
  }

  /** Restores the content after `revision`, as a new operation. */
  async restore(revision) {
    await flushQueue();
    this.submit("restore", (await (await this.fetch("restore", { revision })).json()).changes);
  }

  /** Requests /console/documents/`route` for this document. */
  fetch(route, parameters = {}) {
    const query = new URLSearchParams({ ...this.#context, ...parameters, document: this.id });
    return sendRequest(`/console/documents/${route}?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  }

  /** Loads the current snapshot. Requests run one at a time, so an older snapshot never replaces a newer one. */
  refresh() {
    return (this.#waitingRefresh ??= this.#activeRefresh = this.#activeRefresh.then(async () => {
      this.#waitingRefresh = null;
      const acknowledgedKeys = this.#listAcknowledgedKeys();
      const snapshot = await this.fetch("snapshot").then((response) => response.json()).catch(() => null);
      if (!snapshot || (!acknowledgedKeys.length && isSameValue(snapshot, this.#snapshot))) return;
      this.#snapshot = snapshot;
      for (const key of acknowledgedKeys) this.#overlay.delete(key);
      this.#emitChange(false);
    }));
  }

  #revert(action, source, target) {
    if (!source.length) return;
    target.push(invertChanges(source.pop()).filter((change) => !isSameValue(change.old, change.new)));
    this.#enqueue(action, target.at(-1));
  }

  #enqueue(action, changes, group, resolves) {
    this.#group = group;
    const context = { ...this.#context, url: location.pathname + location.search };
    const operation = { document: this.id, base_revision: this.revision, changes, action, context, resolves };
    this.#isSubmitting = true;
    for (const key of enqueueOperation(operation, group)) this.#overlay.delete(key);
    this.#isSubmitting = false;
    this.#overlay.set(operation.key, operation);
    this.#emitChange(true);
  }

  /** Adds other tabs' operations to the overlay. Returns whether some operation in it has been acknowledged. */
  #readQueue() {
    if (this.#isSubmitting) return false;
    const added = listEntries().map((entry) => entry.operation).filter(({ document, key }) => document === this.id && !this.#overlay.has(key));
    for (const operation of added) this.#overlay.set(operation.key, operation);
    if (added.length) this.#emitChange(false);
    return this.#listAcknowledgedKeys().length > 0;
  }

  #listAcknowledgedKeys() {
    const queuedKeys = new Set(listEntries().map((entry) => entry.operation.key));
    return [...this.#overlay.keys()].filter((key) => !queuedKeys.has(key));
  }

  #emitChange(isLocal) {
    this.dispatchEvent(new CustomEvent("change", { detail: { isLocal } }));
  }
}
