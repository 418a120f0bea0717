// A link with data-after-save waits for the queued edits, so that its target includes them.
import { flushQueue, getSaveStatus } from "../editing/queue.js";

addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-after-save]");
  if (!link || getSaveStatus() === "saved" || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (await flushQueue()) location.assign(link.href);
});
