// Uploads and creates sets.
import { sendRequest } from "../shell.js";
import { uploadSet } from "./upload.js";

const fileInput = document.getElementById("set-file"), uploadButton = document.getElementById("choose-file");

/** Opens the set that `request` resolves to, or shows its error in `alert`. */
async function openSet(request, alert) {
  alert.hidden = true;
  try {
    const metadata = await request;
    if (metadata) location.assign(`/console/sets/${encodeURIComponent(metadata.name)}`);
  } catch (error) {
    Object.assign(alert, { textContent: error.message, hidden: false });
  }
}

uploadButton.onclick = () => fileInput.click();
fileInput.onchange = async () => {
  uploadButton.disabled = true;
  await openSet(uploadSet(fileInput.files[0]), document.getElementById("upload-error"));
  fileInput.value = "";
  uploadButton.disabled = false;
};

document.querySelector("#new-set form").addEventListener("submit", (event) => {
  event.preventDefault();
  const request = sendRequest("/console/sets", { json: { name: event.target.elements.name.value } });
  openSet(request.then((response) => response.json()), event.target.querySelector("[role=alert]"));
});
