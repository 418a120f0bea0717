// Polls an analysis, runs its buttons, and opens the step editor when it is ready.
import { sendRequest, setConnectionError, showToast } from "../shell.js";

const POLL_MS = 600, TIMEOUT_MS = 20000;
const getCard = (page = document) => page.getElementById("analysis");

addEventListener("click", async ({ target, detail: clickCount }) => {
  if (!target.matches("#analysis button") || clickCount > 1) return;
  try {
    location.replace((await (await sendRequest(`${location.pathname}/${target.value}`, { json: {} })).json()).next);
  } catch (error) {
    showToast(error.message, "failed");
  }
});

while (!getCard().dataset.editor) {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  try {
    const response = await sendRequest(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const updated = getCard(new DOMParser().parseFromString(await response.text(), "text/html"));
    if (!updated.isEqualNode(getCard())) getCard().replaceWith(updated);
    setConnectionError(null);
  } catch (error) {
    // The reload shows the sign-in page, or that the analysis has been deleted.
    if (error.status < 500) location.reload();
    else setConnectionError(error);
  }
}
location.replace(getCard().dataset.editor);
