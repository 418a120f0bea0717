// The dialog that saves a case to a set. See the macro save_case_button in templates/sets/parts.html.
import { closeDraft, deleteDraft, loadDraft, storeDraft } from "../editing/drafts.js";
import { sendRequest, showToast } from "../shell.js";
import { connectCaseForm, getKind } from "./form.js";

const LAST_SET_KEY = "shinsa last set";

/** The items of a case that is not saved yet. */
class CaseDraft extends EventTarget {
  #dialog;
  // The turns whose expected calls are the agent's own, and which the user has not changed.
  #observedCallTurns;

  constructor(dialog) {
    super();
    this.#dialog = dialog;
    const { url, items, observedCallTurns } = dialog.dataset, stored = loadDraft(url), draft = stored?.source === items ? stored : null;
    this.#observedCallTurns = new Set(draft?.observedCallTurns ?? JSON.parse(observedCallTurns).map((index) => `turn-${index}`));
    this.items = new Map(draft?.items ?? Object.entries(JSON.parse(items)));
    if (draft) storeDraft(url, draft);
  }

  submit(_action, changes) {
    for (const { item, field, new: value } of changes) {
      const { parent } = this.items.get(item) ?? value;
      if (field !== null) this.items.set(item, { ...this.items.get(item), [field]: value });
      else if (value) this.items.set(item, value);
      else this.items.delete(item);
      if (getKind(item) === "call") this.#observedCallTurns.delete(parent);
      else if (field === "checks_calls") this.#confirmCalls(item);
      else if (getKind(item) === "answer" && item.startsWith(`answer-${parent}-`)) this.#uncheckObservedCalls(parent);
    }
    const { url, items: source } = this.#dialog.dataset;
    storeDraft(url, { source, items: [...this.items], observedCallTurns: [...this.#observedCallTurns] });
    this.dispatchEvent(new Event("change"));
  }

  #confirmCalls(turn) {
    this.#observedCallTurns.delete(turn);
    this.#showNote(turn, false);
  }

  // The calls that led to a wrong answer may be wrong too. If they stayed expected, a corrected agent would fail.
  #uncheckObservedCalls(turn) {
    if (!this.#observedCallTurns.delete(turn) || !this.items.get(turn).checks_calls) return;
    this.items.set(turn, { ...this.items.get(turn), checks_calls: false });
    this.#showNote(turn, true);
  }

  #showNote(turn, isVisible) {
    const note = this.#dialog.querySelector(`[data-item="${turn}"] [data-unchecked-note]`);
    if (note) note.hidden = !isVisible;
  }
}

async function openDraft(url) {
  const html = await (await sendRequest(url)).text();
  document.body.insertAdjacentHTML("beforeend", html);
  const dialog = document.body.lastElementChild;
  dialog.dataset.url = url;
  // Escape closes a dialog at once, so the same unsaved case reopens with its corrections.
  dialog.addEventListener("close", () => (closeDraft(url), dialog.remove()));
  dialog.querySelector("[data-close]").onclick = () => deleteDraft(url);
  const draft = new CaseDraft(dialog), caseForm = dialog.querySelector(".case-form"), setInput = dialog.querySelector("[name=set]");
  setInput.value ||= localStorage.getItem(LAST_SET_KEY) ?? "";
  connectCaseForm(caseForm, draft);
  caseForm.disabled = false;
  dialog.addEventListener("submit", (event) => {
    event.preventDefault();
    saveDraft(dialog, { set: setInput.value, key: dialog.dataset.caseKey, items: Object.fromEntries(draft.items) });
  });
  dialog.showModal();
}

async function saveDraft(dialog, json) {
  const alert = dialog.querySelector("[role=alert]"), saveButton = dialog.querySelector(".primary");
  saveButton.disabled = true;
  try {
    const { url, refusal } = await (await sendRequest(dialog.dataset.url, { json })).json();
    if (refusal) throw new Error(JSON.parse(dialog.dataset.refusals)[refusal]);
    localStorage.setItem(LAST_SET_KEY, json.set);
    deleteDraft(dialog.dataset.url);
    dialog.close();
    showToast(`${dialog.dataset.saved} `);
    document.getElementById("toast").append(Object.assign(document.createElement("a"), { href: url, textContent: dialog.dataset.openLabel }));
  } catch (error) {
    Object.assign(alert, { textContent: error.message, hidden: false });
    saveButton.disabled = false;
  }
}

let isOpening = false;
addEventListener("click", async ({ target }) => {
  if (!target.dataset?.caseDraft || isOpening) return;
  isOpening = true;
  await openDraft(target.dataset.caseDraft).catch((error) => showToast(error.message, "failed"));
  isOpening = false;
});
// The page's shortcuts, such as "j", must not leave an unsaved case.
addEventListener("keydown", (event) => event.target.closest("#case-draft") && event.stopPropagation(), { capture: true });
