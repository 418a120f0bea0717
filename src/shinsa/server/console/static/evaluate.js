// Saves an uploaded set, keeps the estimate in step with the form, and starts the job.

import { uploadSet } from "./sets/upload.js";
import { sendRequest } from "./shell.js";

const form = document.getElementById("evaluation");
const fields = form.elements;
const estimate = document.getElementById("estimate");
const placeholder = estimate.firstElementChild;
const alert = form.querySelector("[role=alert]");
const submitButton = form.querySelector(".primary");
let latestRequestId = 0;

function showError(error) {
  Object.assign(alert, { textContent: error?.message ?? "", hidden: !error });
}

async function readConfig(file) {
  try {
    return JSON.parse(await file.text());
  } catch (error) {
    throw new Error(`${file.name}: ${error.message}`);
  }
}

async function buildJobRequest() {
  const data = new FormData(form);
  const request = { metrics: data.getAll("metrics") };
  for (const name of ["agent", "set", "name"]) if (data.get(name)) request[name] = data.get(name);
  for (const name of ["num_runs", "max_cost"]) if (data.get(name)) request[name] = Number(data.get(name));
  if (fields.config.files.length) request.config = await readConfig(fields.config.files[0]);
  return request;
}

async function selectUploadedSet(file) {
  const metadata = await uploadSet(file);
  if (!metadata) return;
  const { name, cases } = metadata;
  [...fields.set.options].find((option) => option.value === name)?.remove();
  fields.set.add(new Option(`${name} (${cases.toLocaleString("en")})`, name, true, true));
}

async function updateEstimate(event) {
  if (event?.target.name === "name") return;
  const requestId = ++latestRequestId;
  estimate.ariaBusy = "true";
  let [html, estimateError] = ["", null];
  try {
    if (event?.target === fields.upload && fields.upload.files.length) {
      // After a failed upload no set is selected, so that another set is not evaluated in its place.
      const previousName = fields.set.value;
      fields.set.value = "";
      await selectUploadedSet(fields.upload.files[0]).finally(() => (fields.upload.value = ""));
      fields.set.value ||= previousName;
    }
    if (fields.set.value) html = await (await sendRequest("/console/evaluate/estimate", { json: await buildJobRequest() })).text();
  } catch (error) {
    estimateError = error;
  }
  if (requestId !== latestRequestId) return;
  estimate.innerHTML = html;
  if (!html && !estimateError) estimate.append(placeholder);
  estimate.ariaBusy = "false";
  showError(estimateError);
}

form.addEventListener("change", updateEstimate);
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  submitButton.disabled = true;
  try {
    const job = await (await sendRequest("/api/jobs", { json: await buildJobRequest() })).json();
    location.assign(`/console/runs/${job.id}/progress`);
  } catch (error) {
    showError(error);
    submitButton.disabled = false;
  }
});
addEventListener("pageshow", () => (submitButton.disabled = false));
updateEstimate();
