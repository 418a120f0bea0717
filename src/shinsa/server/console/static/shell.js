// The header's controls, and utilities for every page's script.

const COOKIE_MAX_AGE_SECONDS = 365 * 24 * 3600;

function setCookie(name, value) {
  document.cookie = `shinsa_${name}=${encodeURIComponent(value)}; path=/; max-age=${COOKIE_MAX_AGE_SECONDS}; samesite=lax`;
}

let toastTimer;

/** Shows a short message. The tone is a status, such as "failed". */
export function showToast(message, tone = "passed") {
  const element = document.getElementById("toast");
  element.textContent = message;
  element.className = tone;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), tone === "failed" ? 9000 : 3000);
}

/** Replaces each `{name}` in `text` with that entry of `values`. */
export const formatMessage = (text, values) => text.replace(/\{(\w+)\}/g, (_, name) => values[name]);

/** Reports a failed poll until it is called with null. Meanwhile no "Running" badge is shown, as it may be stale. */
export function setConnectionError(error) {
  const currentAlert = document.getElementById("connection-error");
  if (!error) return currentAlert?.remove();
  const { offline, signIn } = document.getElementById("toast").dataset;
  const textContent = error.status && error.status < 502 ? error.message : offline;
  if (currentAlert?.firstChild.data === textContent) return;
  currentAlert?.remove();
  const alert = Object.assign(document.createElement("p"), { id: "connection-error", className: "alert error", role: "alert", textContent });
  if (error.status === 401) {
    const href = `/console/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`;
    alert.append(" ", Object.assign(document.createElement("a"), { href, textContent: signIn }));
  }
  document.getElementById("main").prepend(alert);
}

/** Like fetch, with a `json` body option. A non-2xx response throws an Error with `status` and `body`. */
export async function sendRequest(url, { json, ...options } = {}) {
  if (json !== undefined) {
    options = { method: "POST", body: JSON.stringify(json), headers: { "Content-Type": "application/json" }, ...options };
  }
  const response = await fetch(url, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(document.getElementById("toast").dataset.offline);
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = response.status === 401 ? document.getElementById("toast").dataset.signedOut : body?.error?.message;
  throw Object.assign(new Error(message ?? response.statusText), { status: response.status, body });
}

/** Opens the dialog for the visitor's name, and resolves to whether one was saved. */
export function promptForName() {
  const dialog = document.getElementById("naming");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "saved"), { once: true }));
}

document.querySelector("#naming form").addEventListener("submit", (event) => {
  event.preventDefault();
  const name = event.target.elements.name.value.trim();
  setCookie("name", name);
  document.querySelector("#visitor span").textContent = name;
  event.target.closest("dialog").close("saved");
});
document.getElementById("visitor")?.addEventListener("click", promptForName);

document.getElementById("language").addEventListener("click", (event) => {
  setCookie("language", event.currentTarget.value);
  location.reload();
});

document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  setCookie("theme", (root.dataset.theme = dark ? "light" : "dark"));
});

addEventListener("click", (event) => event.target.closest("[data-close]")?.closest("dialog").close());

// A primary button creates or submits something, so the second click of a double click is dropped.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button.primary")) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}, true);

// A table that overflows its card must be focusable to scroll by keyboard.
for (const element of document.querySelectorAll(".scroll")) if (element.scrollWidth > element.clientWidth) element.tabIndex = 0;
