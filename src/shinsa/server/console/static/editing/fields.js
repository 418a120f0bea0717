// Binds inputs to a document's fields. A focused input is never rewritten, so it may show an outdated value. Its
// changes therefore start from the value that it shows: typing over an unseen edit is a conflict, not an overwrite.

const bindings = new WeakMap();

/**
 * Shows `value`, the `field` of `item`, in `element`, as `text` if that is given. Call it on every redraw.
 * If `element` is a focused text input that already shows this field, the update waits until it loses the focus.
 */
export function showField(element, item, field, value, text = value) {
  const binding = bindings.get(element), isSameField = binding?.item === item && binding.field === field;
  if (isSameField && element === document.activeElement && element.matches("textarea, input:not([type=checkbox], [type=radio])")) {
    binding.applyUpdate = () => showField(element, item, field, value, text);
    return;
  }
  bindings.set(element, { item, field, value });
  if (element.type === "checkbox") element.checked = Boolean(value);
  else if (element.value !== String(text ?? "")) element.value = text ?? "";
}

/** Returns the change from the value that `element` showed to `value`. Submit it. */
export function buildFieldChange(element, value = element.type === "checkbox" ? element.checked : element.value) {
  const { item, field, value: old } = bindings.get(element);
  bindings.set(element, { item, field, value });
  return { item, field, old: old ?? null, new: value };
}

addEventListener("focusout", ({ target }) => bindings.get(target)?.applyUpdate?.());
