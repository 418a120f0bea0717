// The conflict panel and the history dialog of an EditedDocument. See templates/editing/parts.html.
import { promptForName, showToast } from "../shell.js";
import { flushQueue, getReviewerName } from "./queue.js";
import { showSaveStatus, updateConflictCount } from "./status.js";

const RETRY_MS = 1500;

/** Resolves once the reviewer has a name. Await it before enabling any field, so that the dialog never takes typing. */
export function requireReviewerName() {
  if (getReviewerName()) return Promise.resolve();
  const { promise, resolve } = Promise.withResolvers(), dialog = document.getElementById("naming");
  const listeners = new AbortController(), { signal } = listeners;
  // After Cancel the page can be read and left. A click anywhere else in it opens the dialog again.
  document.getElementById("main").addEventListener("pointerup", ({ target }) => target.closest("a, video") || dialog.open || promptForName(), { signal });
  dialog.addEventListener("close", () => getReviewerName() && resolve(listeners.abort()), { signal });
  if (!dialog.open) promptForName();
  return promise;
}

/** Connects the `[data-conflicts]` and `[data-history]` elements under `root` to `edited`. */
export function connectPanels(edited, root = document) {
  const panel = root.querySelector("[data-conflicts]"), historyButton = root.querySelector("[data-history]");
  let shownConflicts = [];
  const renderConflicts = async () => {
    const conflicts = edited.conflicts;
    if (JSON.stringify(conflicts) === JSON.stringify(shownConflicts)) return;
    const html = conflicts.length ? await edited.fetch("conflicts").then((response) => response.text()).catch(() => null) : "";
    if (html === null) return setTimeout(renderConflicts, RETRY_MS);
    if (JSON.stringify(conflicts) !== JSON.stringify(edited.conflicts)) return;
    panel.innerHTML = html;
    for (const card of [...panel.children]) if (!conflicts.some(({ key }) => key === card.dataset.conflict)) card.remove();
    shownConflicts = conflicts;
    updateConflictCount();
  };
  panel.replaceChildren();
  panel.onclick = ({ target, detail: clickCount }) => {
    const card = target.closest("[data-conflict]"), conflict = shownConflicts.find(({ key }) => key === card?.dataset.conflict);
    // The second click of a double click would land on the next card.
    if (!conflict || !target.matches("button") || clickCount > 1) return;
    document.activeElement.blur(); // Safari leaves the focus in a text field, which then keeps its text.
    card.remove();
    edited.resolveConflict(conflict, target.value === "mine");
  };
  if (historyButton) historyButton.onclick = () => openHistory(edited).catch(showError);
  edited.addEventListener("change", renderConflicts);
  renderConflicts();
  showSaveStatus();
}

const showError = (error) => showToast(error.message, "failed");

async function openHistory(edited) {
  const dialog = document.getElementById("history"), list = dialog.querySelector("h2 + div");
  const fetchEntries = async (parameters) => (await edited.fetch("history", parameters)).text();
  await flushQueue();
  list.innerHTML = await fetchEntries();
  list.onclick = async ({ target, detail: clickCount }) => {
    if (clickCount > 1) return;
    try {
      if (target.dataset.before) target.outerHTML = await fetchEntries({ before: target.dataset.before });
      else if (target.dataset.restore) await edited.restore(target.dataset.restore).then(() => dialog.close());
    } catch (error) {
      showError(error);
    }
  };
  dialog.showModal();
}
