// Tags, deletes and restores the selected cases of a set.
import { refresh } from "../actions.js";
import { requireReviewerName } from "../editing/panels.js";
import { enqueueOperation, getSaveStatus, queueEvents } from "../editing/queue.js";
import { sendRequest, showToast } from "../shell.js";
import "./after_save.js";
import { buildAddChange } from "./form.js";

const form = document.getElementById("selection");
const listCheckboxes = () => [...document.querySelectorAll("#results tbody input")];
const listSelected = () => listCheckboxes().filter((checkbox) => checkbox.checked);

function renderSelection() {
  const count = listSelected().length, label = form.querySelector("[data-count]");
  const showsDeleted = "deleted" in document.getElementById("results").dataset;
  form.hidden = !count;
  label.textContent = label.dataset.count.replace("#", count);
  form.querySelector("[value=delete]").hidden = showsDeleted;
  form.querySelector("[value=restore]").hidden = !showsDeleted;
}

function buildChanges(action, tagItems, tag) {
  const matches = tagItems.filter(([, fields]) => fields.text.trim() === tag);
  if (action === "tag") return matches.length ? [] : [buildAddChange("tag", "case", tagItems, { text: tag })];
  if (action === "untag") return matches.map(([item, old]) => ({ item, field: null, old, new: null }));
  return [{ item: "case", field: "deleted", old: action !== "delete", new: action === "delete" }];
}

/** Reloads the list and the counts in the filters, and keeps the selection. */
async function refreshPage() {
  const page = new DOMParser().parseFromString(await (await sendRequest(location.href)).text(), "text/html");
  for (const select of document.querySelectorAll(".filters select")) {
    const { value } = select;
    select.replaceChildren(...page.getElementById(select.id).options);
    select.value = value;
  }
  const selectedIds = listSelected().map((checkbox) => checkbox.value);
  await refresh();
  for (const checkbox of listCheckboxes()) checkbox.checked = selectedIds.includes(checkbox.value);
  renderSelection();
}

addEventListener("change", ({ target }) => {
  if (target.id === "select-page") for (const checkbox of listCheckboxes()) checkbox.checked = target.checked;
  renderSelection();
});
new MutationObserver(renderSelection).observe(form.parentElement, { childList: true });

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { value: action, dataset } = event.submitter, checkboxes = listSelected();
  await requireReviewerName();
  for (const checkbox of checkboxes) {
    const changes = checkbox.checked ? buildChanges(action, JSON.parse(checkbox.dataset.tags), form.elements.tag.value.trim()) : [];
    if (changes.length) enqueueOperation({ document: checkbox.value, base_revision: 0, changes, action, context: { url: checkbox.dataset.url } });
    checkbox.checked = false;
  }
  document.getElementById("select-page").checked = false;
  renderSelection();
  if (dataset.done) showToast(dataset.done);
});

// This also shows the edits that were still queued when the page loaded.
queueEvents.addEventListener("change", () => getSaveStatus() === "saved" && refreshPage().catch((error) => showToast(error.message, "failed")));
