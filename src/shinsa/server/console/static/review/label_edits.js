// One reviewer's edits to a label document, with their undo stack. label_document.py describes the items.
import { isSameValue } from "../editing/document.js";
import { getReviewerName } from "../editing/queue.js";

export class LabelEdits {
  #edited;
  #undoStack = [];

  constructor(edited) { this.#edited = edited; }

  get canUndo() { return this.#undoStack.length > 0; }

  /** Returns a Map from each labelled target to its labels, as {reviewer, value, note, precedence}. */
  groupLabels() {
    const labels = [...this.#edited.items].filter(([id]) => !id.startsWith("reference/")).map(([id, fields]) => {
      const separatorIndex = id.indexOf("@");
      return { ...fields, target: id.slice(0, separatorIndex), reviewer: id.slice(separatorIndex + 1) };
    });
    return Map.groupBy(labels, (label) => label.target);
  }

  listOtherLabels(target) { return (this.groupLabels().get(target) ?? []).filter(({ reviewer }) => reviewer !== getReviewerName()); }
  getOwnLabel(target) { return this.#edited.items.get(`${target}@${getReviewerName()}`); }

  /** Returns a precedence that is higher than that of every other reviewer's label. */
  computeTopPrecedence(target) { return Math.max(0, ...this.listOtherLabels(target).map((label) => label.precedence)) + 1; }

  /** Returns the changes that set `fields` of this reviewer's label, or remove it if `fields` is null. */
  buildLabelChanges(target, title, fields) {
    const id = `${target}@${getReviewerName()}`;
    if (fields && this.getOwnLabel(target)) return Object.entries(fields).map(([field, value]) => this.#edited.buildChange(id, field, value));
    return [this.#edited.buildChange(id, null, fields && { title: `${title} · ${getReviewerName()}`, note: "", precedence: 0, ...fields })];
  }

  /** Submits each list of changes as its own operation, so that a conflict in one does not block another. */
  submit(entry, ...operations) {
    operations = operations.map((changes) => changes.filter((change) => !isSameValue(change.old, change.new))).filter((changes) => changes.length);
    if (operations.length) this.#undoStack.push({ entry, operations });
    for (const changes of operations) this.#edited.submit("edit", changes);
  }

  /** Reverts the last `submit`, and returns its `entry`. */
  undo() {
    const { entry, operations } = this.#undoStack.pop();
    for (const changes of operations) this.#edited.submit("undo", changes.map((change) => ({ ...change, old: change.new, new: change.old })));
    return entry;
  }
}
