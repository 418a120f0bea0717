// Behaviours that pages declare with data attributes: live regions, filters, API calls and shortcuts.

import { sendRequest, setConnectionError, showToast } from "./shell.js";

const DEBOUNCE_MS = 120;
const POLL_TIMEOUT_MS = 20_000;
let latestRequestId = 0;
let refreshTimer;

/** Fetches `url`, and replaces each element that has data-live. */
export async function refresh(url = location.href, signal = undefined) {
  const requestId = ++latestRequestId;
  const text = await (await sendRequest(url, { signal })).text();
  setConnectionError(null);
  if (requestId !== latestRequestId) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    const updated = page.getElementById(region.id);
    if (!updated || updated.isEqualNode(region)) continue;
    const controls = "a, button";
    const focusIndex = [...region.querySelectorAll(controls)].indexOf(document.activeElement);
    region.replaceWith(updated);
    updated.querySelectorAll(controls)[focusIndex]?.focus({ preventScroll: true });
  }
  scheduleRefresh();
}

function scheduleRefresh() {
  const redirect = document.querySelector("[data-redirect]");
  if (redirect) return location.replace(redirect.dataset.redirect);
  const { refresh: seconds, refreshUrl } = document.querySelector("[data-refresh]")?.dataset ?? {};
  clearTimeout(refreshTimer);
  if (seconds) refreshTimer = setTimeout(() => (document.hidden ? scheduleRefresh() : poll(refreshUrl)), seconds * 1000);
}

async function poll(url) {
  try {
    await refresh(url, AbortSignal.timeout(POLL_TIMEOUT_MS));
  } catch (error) {
    setConnectionError(error);
    scheduleRefresh();
  }
}

for (const form of document.querySelectorAll("[data-filter]")) {
  let debounceTimer;
  const applyFilters = () => {
    const url = new URL(location);
    url.search = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    history.replaceState(null, "", url);
    refresh().catch((error) => showToast(error.message, "failed"));
  };
  const scheduleFilters = (event) => {
    clearTimeout(debounceTimer);
    if (!event.isComposing) debounceTimer = setTimeout(applyFilters, event.target.matches("input") ? DEBOUNCE_MS : 0);
  };
  form.addEventListener("input", scheduleFilters);
  form.addEventListener("compositionend", scheduleFilters);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    applyFilters();
  });
}

addEventListener("click", async ({ target }) => {
  document.getElementById(target.closest("[data-open]")?.dataset.open)?.showModal();
  const button = target.closest("button[data-call]");
  if (!button) return;
  const { call, method, json, confirm: question, redirectUrl } = button.dataset;
  if (question && !confirm(question)) return;
  button.disabled = true;
  try {
    await sendRequest(call, { method, json: json && JSON.parse(json) });
    redirectUrl ? location.assign(redirectUrl) : location.reload();
  } catch (error) {
    showToast(error.message, "failed");
    button.disabled = false;
  }
});

function getFieldValue(field) {
  if (field.type === "checkbox") return field.checked;
  return "list" in field.dataset ? [field.value] : field.value;
}

addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.call) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const alert = form.querySelector("[role=alert]");
  const fields = [...form.querySelectorAll("[name]")];
  try {
    await sendRequest(form.dataset.call, { json: Object.fromEntries(fields.map((field) => [field.name, getFieldValue(field)])) });
    alert.hidden = true;
    form.closest("dialog").close();
    form.reset();
    if (form.dataset.done) showToast(form.dataset.done);
    await refresh();
  } catch (error) {
    Object.assign(alert, { textContent: error.message, hidden: false });
  } finally {
    form.ariaBusy = null;
  }
});

/** Moves the focus by `offset` rows in the page's tables, or to the first row. */
function focusRow(offset) {
  const links = [...document.querySelectorAll(".row-link")];
  const index = links.findIndex((link) => link.closest("tr")?.contains(document.activeElement));
  links[index < 0 ? 0 : index + offset]?.focus();
}

addEventListener("keydown", (event) => {
  if (event.target.matches("input:not([type=checkbox]), select, textarea, dialog *") || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = [...document.querySelectorAll("[data-key]")].find((element) => element.dataset.key === event.key);
  if (!control) {
    if (event.key === "j" || event.key === "k") focusRow(event.key === "j" ? 1 : -1);
    return;
  }
  event.preventDefault();
  control.matches("input") ? control.focus() : control.click();
});

scheduleRefresh();
