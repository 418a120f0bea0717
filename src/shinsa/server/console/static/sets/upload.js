// Saves a file as a set. The page needs the macro upload_dialog of templates/sets/parts.html.
import { sendRequest } from "../shell.js";

const MAX_FILE_BYTES = 64 * 2 ** 20;

/** Resolves to the saved set's metadata, or to null if the user cancels because a different set has its name. */
export async function uploadSet(file) {
  const dialog = document.getElementById("set-upload"), nameInput = dialog.querySelector("input");
  if (file.size > MAX_FILE_BYTES) throw new Error(dialog.dataset.tooLarge);
  const extension = file.name.match(/(\.(evalset|test|evalset_result))?\.[^.]*(\.gz)?$/)?.[0] ?? "";
  const stem = file.name.slice(0, file.name.length - extension.length);
  for (let name = file.name, replace = false, copyNumber = 2; ; copyNumber++) {
    try {
      return await (await sendRequest(`/api/sets/${encodeURIComponent(name)}?replace=${replace}`, { method: "PUT", body: file })).json();
    } catch (error) {
      if (error.status !== 409) throw error;
    }
    nameInput.value = `${stem}-${copyNumber}${extension}`;
    dialog.querySelector("[data-name]").textContent = name;
    dialog.returnValue = "";
    dialog.showModal();
    await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
    if (!dialog.returnValue) return null;
    replace = dialog.returnValue === "replace";
    const newName = nameInput.value.trim();
    if (!replace) name = newName.endsWith(extension) ? newName : newName + extension;
  }
}
