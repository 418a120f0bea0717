// Edits a run's rubrics. Each keystroke is queued as an operation. rubric_document.py describes the items.
import { EditedDocument } from "../editing/document.js";
import { deleteDraft, loadDraft, storeDraft } from "../editing/drafts.js";
import { buildFieldChange, showField } from "../editing/fields.js";
import { connectPanels, requireReviewerName } from "../editing/panels.js";
import { createKey } from "../editing/queue.js";

const root = document.getElementById("rubrics");
const edited = root && new EditedDocument(JSON.parse(root.dataset.snapshot));
const listRows = () => [...root.querySelectorAll("[data-rubric]")];
const getField = (row, name) => row.querySelector(`[name=${name}]`);

/** Gives each added rubric of the page's case a row, and removes the rows of deleted items. */
function updateRows(items) {
  const shownIds = new Set(listRows().map((row) => row.dataset.rubric)), caseId = root.dataset.case;
  for (const [id, item] of items) {
    if (!item.metric || shownIds.has(id) || (caseId && item.case && item.case !== caseId)) continue;
    const row = document.getElementById("added-rubric").content.firstElementChild.cloneNode(true);
    row.dataset.rubric = id;
    row.querySelector(".chip").textContent = item.metric;
    if (item.case) row.querySelector(".usage").textContent = item.case;
    document.getElementById("rubric-list").append(row);
  }
  for (const row of listRows()) if (!items.has(row.dataset.rubric)) row.remove();
}

function render() {
  const items = edited.items;
  updateRows(items);
  for (const row of listRows()) {
    const id = row.dataset.rubric, item = items.get(id);
    for (const name of ["text", "importance", "dropped"]) showField(getField(row, name), id, name, item[name]);
    const resetButton = getField(row, "reset");
    if (resetButton) resetButton.disabled = item.text === row.dataset.original && (item.importance ?? "") === row.dataset.importance && !item.dropped;
  }
}

function submitInput({ target }) {
  const row = target.closest("[data-rubric]");
  // A blank text is an intermediate state while retyping. The field shows the stored text again on blur.
  if (!row || (target.name === "text" && !target.value.trim())) return;
  const change = target.name === "importance" ? buildFieldChange(target, target.value || null) : buildFieldChange(target);
  edited.submit("edit", [change], { group: target.name === "text" ? row.dataset.rubric : undefined });
}

function resetRubric({ target }) {
  if (target.name !== "reset") return;
  const { rubric, original, importance } = target.closest("[data-rubric]").dataset;
  document.activeElement.blur(); // Safari leaves the focus in the textarea, which then keeps its text.
  edited.submit("restore", Object.entries({ text: original, importance: importance || null, dropped: false }).map(([field, value]) => edited.buildChange(rubric, field, value)));
}

function addRubric(event) {
  event.preventDefault();
  const { text, metric, case: caseId } = event.target.elements;
  if (!text.value.trim()) return;
  const item = { text: text.value.trim(), importance: null, dropped: false, metric: metric.value, case: caseId.value };
  edited.submit("add", [edited.buildChange(`added-${createKey()}`, null, item)]);
  text.value = "";
  deleteDraft(edited.id);
}

function connectNewRubricForm(form) {
  const { text } = form.elements, updateDraft = () => (text.value.trim() ? storeDraft(edited.id, text.value) : deleteDraft(edited.id));
  text.value = loadDraft(edited.id) ?? "";
  updateDraft();
  text.addEventListener("input", updateDraft);
  form.addEventListener("submit", addRubric);
}

if (root) {
  connectPanels(edited);
  edited.addEventListener("change", render);
  render();
  await requireReviewerName();
  root.addEventListener("input", submitInput);
  root.addEventListener("click", resetRubric);
  root.addEventListener("focusout", () => setTimeout(render));
  connectNewRubricForm(document.getElementById("new-rubric"));
  root.disabled = false;
}
