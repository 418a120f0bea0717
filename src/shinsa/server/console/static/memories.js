// Keeps the user of a new memory and the user filter the same.

const filterInput = document.querySelector("[data-filter] [name=user]");
const form = document.querySelector("#new-memory form");
const userInput = form.elements.user_id;

document.querySelector("[data-open=new-memory]").addEventListener("click", () => {
  userInput.value = filterInput.value.trim();
  form.elements.facts.autofocus = Boolean(userInput.value);
});

// This runs before actions.js sends the form and refreshes the list.
form.addEventListener("submit", () => {
  userInput.value = userInput.value.trim();
  if (filterInput.value.trim()) filterInput.value = userInput.value;
  history.replaceState(null, "", filterInput.value.trim() ? `?${new URLSearchParams({ user: userInput.value })}` : location.pathname);
});
