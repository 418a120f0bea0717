// What every page does about saving: the status, the count of open conflicts, and the handling of a lost connection.
import { sendRequest, showToast } from "../shell.js";
import { draftEvents, hasOpenDraft } from "./drafts.js";
import { enqueueOperation, getSaveStatus, queueEvents } from "./queue.js";

const PROBE_TIMEOUT_MS = 5000;
const badge = document.getElementById("save-status"), conflictLink = document.getElementById("open-conflicts");
let requestCount = 0;

/** Shows the status from now on. A page that edits nothing shows it only once an operation is queued. */
export function showSaveStatus() {
  const queueStatus = getSaveStatus(), status = queueStatus === "saved" && hasOpenDraft() ? "draft" : queueStatus;
  badge.hidden = false;
  badge.className = `badge ${{ saved: "passed", saving: "skipped", draft: "skipped" }[status] ?? "failed"}`;
  if (badge.dataset.state !== status) badge.textContent = badge.dataset[(badge.dataset.state = status)];
}

export async function updateConflictCount() {
  const requestNumber = ++requestCount;
  const body = await sendRequest("/console/conflicts/count").then((response) => response.json()).catch(() => null);
  if (!body || requestNumber !== requestCount) return;
  conflictLink.hidden = !body.count;
  conflictLink.querySelector("b").textContent = body.count;
}

function reloadFailedImages() {
  for (const image of document.images) if (image.src && image.complete && !image.naturalWidth) image.src = image.src;
}

queueEvents.addEventListener("change", () => {
  showSaveStatus();
  if (getSaveStatus() !== "saved") return;
  updateConflictCount();
  reloadFailedImages();
});
draftEvents.addEventListener("change", showSaveStatus);
addEventListener("online", reloadFailedImages);
if (getSaveStatus() !== "saved") showSaveStatus();
updateConflictCount();

addEventListener("click", ({ target }) => {
  if (!target.dataset?.discard) return;
  enqueueOperation({ document: target.dataset.document, base_revision: 0, changes: [], action: "resolve", resolves: target.dataset.discard });
  target.closest("section").remove();
});

// Without a connection, following a link would replace a page that works offline with the browser's error page.
// `navigator.onLine` is only a hint: a server on this machine answers even when it is false.
addEventListener("click", async (event) => {
  const link = event.target.closest("a[href^='/']:not([download], [target])"), isModified = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!link || isModified || event.defaultPrevented || (navigator.onLine && getSaveStatus() !== "offline")) return;
  event.preventDefault();
  const response = await fetch("/console/conflicts/count", { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) }).catch(() => null);
  if (response) location.assign(link.href);
  else showToast(badge.dataset.unreachable, "failed");
});
