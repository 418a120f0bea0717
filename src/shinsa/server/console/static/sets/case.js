// The editor of one case of a set.
import { EditedDocument } from "../editing/document.js";
import { connectPanels, requireReviewerName } from "../editing/panels.js";
import "./after_save.js";
import { connectCaseForm } from "./form.js";

const editor = document.getElementById("case-editor"), form = editor.querySelector(".case-form");
const [undoButton, redoButton, deleteButton, restoreButton] = ["undo", "redo", "delete-case", "restore-case"].map((id) => document.getElementById(id));

// Operations record this address. Without the id, it would lead to another case once the set is replaced.
const url = new URL(location);
url.searchParams.set("set_id", editor.dataset.setId);
history.replaceState(null, "", url);

const edited = new EditedDocument(JSON.parse(editor.dataset.snapshot));

function renderActions() {
  const { case_id: caseId, deleted } = edited.items.get("case");
  document.querySelector("h1").textContent = caseId || "–";
  undoButton.disabled = !edited.canUndo;
  redoButton.disabled = !edited.canRedo;
  deleteButton.disabled = deleted;
  document.getElementById("deleted-note").hidden = !deleted;
}

connectCaseForm(form, edited);
connectPanels(edited);
edited.addEventListener("change", renderActions);
renderActions();

await requireReviewerName();
form.disabled = document.getElementById("case-actions").disabled = false;
undoButton.onclick = () => edited.undo();
redoButton.onclick = () => edited.redo();
deleteButton.onclick = () => edited.submit("delete", [edited.buildChange("case", "deleted", true)]);
restoreButton.onclick = () => edited.submit("restore", [edited.buildChange("case", "deleted", false)]);
const firstPrompt = form.querySelector("[data-field=prompt]");
if (firstPrompt && !firstPrompt.value) firstPrompt.focus();
