// Builds the changes of each step operation. An operation that depends on a step's content replaces the whole step,
// so it conflicts with any concurrent edit of that step.
import { createKey } from "../editing/queue.js";

/** Returns the steps of `edited`, an EditedDocument, in time order and with their ids. */
export const listStepsByTime = (edited) =>
  Array.from(edited.items, ([id, fields]) => ({ ...fields, id })).sort((a, b) => a.start - b.start || a.end - b.end || (a.id < b.id ? -1 : 1));

export const EXTRA_PREFIX = "extra.";
/** Returns the keys of the user's own fields of `step`, such as `extra.torque`. */
export const listExtraFields = (step) => Object.keys(step).filter((name) => name.startsWith(EXTRA_PREFIX));

const omitId = ({ id, ...fields }) => fields;
/** Either step may be null, to add or to delete one. */
export const buildReplacement = (oldStep, newStep) => ({ item: (oldStep ?? newStep).id, field: null, old: oldStep && omitId(oldStep), new: newStep && omitId(newStep) });

/** Every edit includes this change, which never conflicts. It also revokes an approval that the page has not seen. */
export const buildRevocation = (id) => ({ item: id, field: "approved", old: true, new: false });

export const buildApproval = (steps) => steps.map((step) => buildReplacement(step, { ...step, approved: true }));

export const buildAddition = (start, end, title) => [
  buildReplacement(null, { id: createKey(), origin: "", approved: false, start, end, title, description: "", hand: "unknown", action: "", object: "" }),
];

export const buildSplit = (step, time) => [
  buildReplacement(step, { ...step, end: time, approved: false }),
  buildReplacement(null, { ...step, id: createKey(), start: time, approved: false }),
];

export function buildMerge(step, next) {
  const joinField = (name, separator) => [...new Set([step[name], next[name]])].filter(Boolean).join(separator);
  const hands = [...new Set([step.hand, next.hand])].filter((hand) => hand !== "unknown");
  const texts = { title: joinField("title", " / "), description: joinField("description", "\n"), action: joinField("action", " / "), object: joinField("object", " / ") };
  for (const name of [...listExtraFields(step), ...listExtraFields(next)]) texts[name] = joinField(name, " / ");
  const merged = { ...step, ...texts, end: Math.max(step.end, next.end), hand: hands[1] ? "both" : (hands[0] ?? "unknown"), approved: false };
  return [buildReplacement(step, merged), buildReplacement(next, null)];
}

export function buildReset(oldSteps, newSteps) {
  const newStepsById = new Map(newSteps.map((step) => [step.id, step])), oldIds = new Set(oldSteps.map((step) => step.id));
  const additions = newSteps.filter((step) => !oldIds.has(step.id)).map((step) => buildReplacement(null, step));
  return [...oldSteps.map((step) => buildReplacement(step, newStepsById.get(step.id) ?? null)), ...additions];
}
