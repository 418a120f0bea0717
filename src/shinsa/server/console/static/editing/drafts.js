// The content of forms that become an edit only when they are submitted. It is kept in sessionStorage, so a reload
// restores it. While an open form has a draft, the save status is "unsaved" and leaving the page needs a confirmation.

const PREFIX = "shinsa draft ";
const openKeys = new Set();

/** Emits "change" when the result of `hasOpenDraft` may have changed. */
export const draftEvents = new EventTarget();
export const hasOpenDraft = () => openKeys.size > 0;
export const loadDraft = (key) => JSON.parse(sessionStorage.getItem(PREFIX + key));

export function storeDraft(key, content) {
  openKeys.add(key);
  draftEvents.dispatchEvent(new Event("change"));
  try {
    sessionStorage.setItem(PREFIX + key, JSON.stringify(content));
  } catch {} // The quota is exceeded. The confirmation on leaving still protects the draft.
}

/** Marks the draft's form as closed. `loadDraft` still returns its content. */
export function closeDraft(key) {
  if (openKeys.delete(key)) draftEvents.dispatchEvent(new Event("change"));
}

export function deleteDraft(key) {
  sessionStorage.removeItem(PREFIX + key);
  closeDraft(key);
}

addEventListener("beforeunload", (event) => hasOpenDraft() && event.preventDefault());
