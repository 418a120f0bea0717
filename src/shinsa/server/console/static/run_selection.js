// Selects two runs in the list and opens their comparison, the older run first.

const button = document.getElementById("compare");
const baselineId = new URLSearchParams(location.search).get("against");
const checkboxes = [...document.querySelectorAll("input[name=run]")];

function getSelectedRunIds() {
  // The run that the visitor came from may be on another page of the list.
  const offPageIds = baselineId && !checkboxes.some((checkbox) => checkbox.value === baselineId) ? [baselineId] : [];
  return [...offPageIds, ...checkboxes.filter((checkbox) => checkbox.checked).map((checkbox) => checkbox.value).reverse()];
}

function updateButton() {
  button.disabled = getSelectedRunIds().length !== 2;
}

if (button) {
  for (const checkbox of checkboxes) checkbox.checked ||= checkbox.value === baselineId;
  addEventListener("change", updateButton);
  addEventListener("pageshow", updateButton);
  button.addEventListener("click", () => location.assign(`/console/compare?${new URLSearchParams(getSelectedRunIds().map((id) => ["run", id]))}`));
}
