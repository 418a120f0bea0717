// Uploads a video with XMLHttpRequest, because fetch does not report upload progress.
import { formatMessage, sendRequest } from "../shell.js";

const form = document.getElementById("upload"), messages = JSON.parse(form.dataset.messages), maxBytes = Number(form.dataset.maxBytes);
const [progressBar, alert, button] = ["progress", ".alert", "button"].map((selector) => form.querySelector(selector));

function showError(message) {
  [alert.textContent, alert.hidden] = [message, !message];
  if (message) alert.scrollIntoView({ block: "nearest" });
}

/** Resolves to why `file` would be refused, or to "". A browser reports a refusal only after it has sent the body. */
async function checkFile(file) {
  if (file.size > maxBytes) return formatMessage(messages.tooLarge, { size: Math.ceil(file.size / 1e7) / 100, limit: Math.floor(maxBytes / 1e7) / 100 });
  return sendRequest(`${location.pathname}/check-name?${new URLSearchParams({ name: file.name })}`).then(
    () => "",
    (error) => (error.status === 401 ? messages.signedOut : error.message),
  );
}

form.elements.video.addEventListener("change", async ({ target }) => showError(target.files.length ? await checkFile(target.files[0]) : ""));

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  button.disabled = true;
  const { video, ...options } = Object.fromEntries(new FormData(form)), refusal = await checkFile(video);
  showError(refusal);
  if (refusal) return void (button.disabled = false);
  const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
  request.open("POST", `${location.pathname}?${new URLSearchParams({ name: video.name, ...options })}`);
  request.upload.onprogress = ({ loaded, total }) => (progressBar.value = loaded / (total || 1));
  request.onloadend = () => {
    if (request.status === 202) return location.assign(request.response.next);
    [progressBar.hidden, button.disabled] = [true, false];
    showError(request.response?.error?.message ?? document.getElementById("toast").dataset.offline);
  };
  progressBar.hidden = false;
  request.send(video);
});
