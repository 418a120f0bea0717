// Keys and buttons run the same actions. A button names its keys in `data-keys`.

/** Returns a name such as "mod+z". With an IME active, `key` is "Process" or a kana, so `code` is used. */
function getKeyName(event) {
  const key = /^[a-z]$/i.test(event.key) ? event.key : event.code.replace(/^(Key|Arrow|Numpad(?=Enter))/, "");
  return `${event.ctrlKey || event.metaKey ? "mod+" : ""}${event.shiftKey ? "shift+" : ""}${key.toLowerCase()}`;
}

/** Returns whether the focused element handles the key itself. */
function isHandledByTarget(event, name) {
  const { target } = event;
  if (target.matches("input:not([type=checkbox], [type=range]), textarea, select")) {
    return event.isComposing || event.keyCode === 229 || name !== "mod+enter";
  }
  if (target.matches("[type=range]") && /left|right|up|down/.test(name)) return true;
  return /^(enter|space)$/.test(name) && target.matches("a, button, summary, input, video");
}

/** `repeatableActions` maps keys that have no button to actions that auto-repeat. */
export function bindActions(actions, repeatableActions = {}) {
  addEventListener("click", (event) => {
    const button = event.target.closest("button:not(dialog *)");
    // Blur after a click, so that Enter runs the default action instead of this button.
    if (event.detail) button?.blur();
    actions[button?.dataset.action]?.();
  });
  addEventListener("keydown", (event) => {
    const name = getKeyName(event), dialog = document.querySelector("dialog[open]");
    if (name === "escape" && !dialog && !event.isComposing) event.target.blur?.();
    if (event.altKey || isHandledByTarget(event, name)) return;
    const buttons = (dialog ?? document).querySelectorAll(dialog ? "[data-keys]" : "[data-keys]:not(dialog *)");
    const button = [...buttons].find((candidate) => candidate.dataset.keys.split(" ").includes(name));
    const action = dialog ? null : repeatableActions[name.replace("shift+", "")];
    if (!button && !action) return;
    event.preventDefault();
    if (!button) action(event.shiftKey);
    else if (!event.repeat) button.click();
  });
}
