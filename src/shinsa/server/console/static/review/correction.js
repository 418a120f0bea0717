// The dialog that edits a label's value and note, and the case's accepted answers.
import { closeDraft, deleteDraft, loadDraft, storeDraft } from "../editing/drafts.js";

const dialog = document.getElementById("correcting"), form = dialog?.querySelector("form");
// A textarea normalizes line endings, so an untouched answer is returned from here.
const originalTexts = new WeakMap();

function appendReferenceField(text = "") {
  const field = form.querySelector("template").content.firstElementChild.cloneNode();
  field.value = text;
  originalTexts.set(field, { text, shownText: field.value });
  form.querySelector(".references").append(field);
  return field;
}

function readReferences() {
  const readText = (field) => (field.value === originalTexts.get(field).shownText ? originalTexts.get(field).text : field.value.trim());
  return [...form.querySelectorAll(".references textarea")].map(readText).filter(Boolean);
}

function readValue() {
  const { verdict, score } = form.elements;
  return score.value ? score.valueAsNumber : verdict.value ? verdict.value === "true" : null;
}

/**
 * Resolves to {value, note, references, base}, or to null if closed without saving. `base.references` are the accepted
 * answers to edit, or null if the case can have none. A draft under `draftKey` is restored together with its own `base`.
 * The value may stay null only if there is no label and no note, so that just the accepted answers are corrected.
 */
export async function promptForCorrection(label, currentBase, draftKey) {
  const { verdict, score, note } = form.elements, draft = loadDraft(draftKey), base = draft?.base ?? currentBase, { references } = base;
  const listReferenceFields = () => [...form.querySelectorAll(".references textarea")];
  const storeForm = () => storeDraft(draftKey, { base, texts: listReferenceFields().map((field) => field.value), verdict: verdict.value, score: score.value, note: note.value });
  form.reset();
  form.querySelector(".references").replaceChildren();
  form.querySelector(".accepted-answers").hidden = !references;
  for (const text of references?.length ? references : [""]) appendReferenceField(text);
  if (typeof label?.value === "number") score.value = label.value;
  else if (label) verdict.value = String(label.value);
  note.value = label?.note ?? "";
  const shownNote = note.value;
  if (draft) {
    draft.texts.forEach((text, index) => ((listReferenceFields()[index] ?? appendReferenceField()).value = text));
    for (const radio of verdict) radio.checked = radio.value === draft.verdict;
    [score.value, note.value] = [draft.score, draft.note];
    storeForm();
  }
  score.closest("label").hidden = "binary" in score.dataset && !score.value;
  const updateValidity = () => (verdict[0].required = readValue() === null && Boolean(label || note.value.trim()));
  updateValidity();
  form.oninput = ({ target }) => {
    if (target.name === "verdict") score.value = "";
    else if (target === score) for (const radio of verdict) radio.checked = false;
    updateValidity();
    storeForm();
  };
  // Escape keeps the draft, because it also cancels an IME conversion and is easily pressed once too often.
  form.querySelector("[data-close]").onclick = () => deleteDraft(draftKey);
  form.elements.add.onclick = () => appendReferenceField().focus();
  form.onsubmit = (event) => (event.preventDefault(), dialog.close("saved"));
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  document.activeElement.blur();
  closeDraft(draftKey);
  if (!dialog.returnValue) return null;
  deleteDraft(draftKey);
  return { base, value: readValue(), note: note.value === shownNote ? (label?.note ?? "") : note.value.trim(), references: references && readReferences() };
}
