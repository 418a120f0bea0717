// A reviewer for test_concurrent_edits.py. It drives the console's own modules through an unreliable network.

// Debouncing, retries and polling become explicit actions, so that the seed decides their order.
window.setTimeout = window.setInterval = () => 0;

const pendingRequests = new Set(), fetchFromServer = window.fetch;
window.fetch = (url, options) => {
  const request = (async () => {
    const network = sessionStorage.network;
    if (network === "offline") throw new TypeError("Failed to fetch");
    const response = await fetchFromServer(url, options), body = await response.text();
    if (network === "lossy" && options.method === "POST") throw new TypeError("Failed to fetch");
    return { ok: response.ok, status: response.status, json: async () => JSON.parse(body) };
  })();
  pendingRequests.add(request);
  return request.finally(() => pendingRequests.delete(request));
};

async function waitForRequests() {
  do {
    await Promise.allSettled(pendingRequests);
    await scheduler.yield();
  } while (pendingRequests.size);
}

window.openDocument = async (snapshot, context) => {
  const paths = ["editing/document", "editing/fields", "editing/queue", "review/step_changes"];
  const modules = Object.assign({}, ...(await Promise.all(paths.map((path) => import(`/console/static/${path}.js`)))));
  const edited = new modules.EditedDocument(snapshot, context);
  const input = document.body.appendChild(document.createElement("textarea"));
  let target;
  const renderInput = () => edited.items.has(target?.id) && modules.showField(input, target.id, target.field, edited.items.get(target.id)[target.field]);
  edited.addEventListener("change", renderInput);

  const submit = (action, changes, options) => (edited.submit(action, changes, options), changes);
  const pick = (values, number) => values[Math.floor(number * values.length)];
  const actions = {
    type({ step, token, numbers }) {
      // Half of the edits continue in the focused input, which may show an outdated or removed step.
      if (!target || numbers[1] < 0.5) {
        input.blur();
        target = { id: step.id, field: pick(["title", "description"], numbers[2]) };
        renderInput();
        input.focus();
      }
      input.value += ` ${token} `;
      return submit("edit", [modules.buildFieldChange(input), modules.buildRevocation(target.id)], { group: `${target.id} ${target.field}` });
    },
    merge: ({ step, next }) => next && submit("merge", modules.buildMerge(step, next)),
    split: ({ step }) => submit("split", modules.buildSplit(step, (step.start + step.end) / 2)),
    add: ({ numbers }) => submit("add", modules.buildAddition(numbers[1] * 40, numbers[1] * 40 + 1, "New step")),
    remove: ({ step, next }) => next && submit("delete", [modules.buildReplacement(step, null)]),
    approve: ({ steps, step, numbers }) => submit("approve", modules.buildApproval(numbers[1] < 0.5 ? steps : [step])),
    undo() {
      if (!edited.canUndo) return;
      input.blur();
      edited.undo();
      return modules.listEntries().at(-1).operation.changes;
    },
    resolve({ numbers }) {
      const conflict = pick(edited.conflicts, numbers[1]), keepsMine = numbers[2] < 0.5;
      if (!conflict) return;
      input.blur();
      edited.resolveConflict(conflict, keepsMine);
      return conflict.changes.map((change) => (keepsMine ? change : { old: change.new, new: change.old }));
    },
    flush: () => modules.flushQueue(),
    refresh: () => edited.refresh(),
    setNetwork: ({ numbers }) => (sessionStorage.network = pick(["online", "online", "offline", "lossy"], numbers[1])),
    reconnect: () => ((sessionStorage.network = "online"), modules.flushQueue()),
    async readState() {
      await edited.refresh();
      return { status: modules.getSaveStatus(), items: Object.fromEntries(edited.items), conflictKeys: edited.conflicts.map(({ key }) => key) };
    },
  };

  /** Returns the changes that the reviewer intended, or the state for `readState`. */
  window.performAction = async (action, { token, numbers = [0] }) => {
    const steps = modules.listStepsByTime(edited), index = Math.floor(numbers[0] * steps.length);
    const result = await actions[steps.length ? action : "add"]({ steps, step: steps[index], next: steps[index + 1], token, numbers });
    await waitForRequests();
    return result ?? [];
  };
  await waitForRequests();
};
