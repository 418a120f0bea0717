// The form of one case. See templates/sets/form.html, and server/sets/case_items.py for the items.
import { buildFieldChange, showField } from "../editing/fields.js";
import { createKey } from "../editing/queue.js";

const BLANK_FIELDS = {
  tag: { text: "" },
  turn: { prompt: "", checks_calls: false },
  answer: { text: "" },
  call: { tool: "", arguments: "" },
  rubric: { text: "", importance: "", must_pass: false },
};

export const getKind = (itemId) => itemId.split("-")[0];
const getItemId = (element) => element.closest("[data-item]").dataset.item;
const queryOwn = (owner, selector) => [...owner.querySelectorAll(selector)].filter((element) => element.closest("[data-item]") === owner);

/** Returns the change that appends an item of `kind` to `parent`. */
export function buildAddChange(kind, parent, siblings, fields = {}) {
  const position = Math.max(-1, ...siblings.map(([, sibling]) => sibling.position)) + 1;
  return { item: `${kind}-${createKey()}`, field: null, old: null, new: { parent, position, ...BLANK_FIELDS[kind], ...fields } };
}

function listChildren(items, parent, kind) {
  const children = [...items].filter(([id, fields]) => fields.parent === parent && (!kind || getKind(id) === kind));
  return children.sort(([idA, a], [idB, b]) => a.position - b.position || (idA < idB ? -1 : 1));
}

function findCallProblem({ tool, arguments: text }) {
  if (!text.trim()) return null;
  try {
    if (JSON.parse(text)?.constructor === Object) return tool.trim() ? null : "no_tool_name";
  } catch {}
  return "invalid_arguments";
}

/** Binds `form` to `source`, which has the `items`, `submit` and "change" event of an EditedDocument. */
export function connectCaseForm(form, source) {
  function renderItem(element, items) {
    const id = element.dataset.item, fields = items.get(id);
    for (const input of queryOwn(element, "[data-field]")) showField(input, id, input.dataset.field, fields[input.dataset.field]);
    for (const group of queryOwn(element, "[data-if-checked]")) group.hidden = !fields.checks_calls;
    for (const note of queryOwn(element, "[data-problem]")) note.hidden = note.dataset.problem !== findCallProblem(fields);
    for (const list of queryOwn(element, "[data-list]")) renderList(list, listChildren(items, id, list.dataset.list), items);
  }

  // Existing rows are not moved, because moving an element takes the focus from it.
  function renderList(list, children, items) {
    for (const row of [...list.children]) if (!children.some(([id]) => id === row.dataset.item)) row.remove();
    children.forEach(([id], index) => {
      let row = list.children[index];
      if (row?.dataset.item !== id) {
        const template = form.querySelector(`template[data-kind=${list.dataset.list}]`);
        const next = [...list.children].find((other) => other.dataset.item === id) ?? template.content.firstElementChild.cloneNode(true);
        next.dataset.item = id;
        row = list.insertBefore(next, row ?? null);
      }
      for (const title of queryOwn(row, "[data-title]")) {
        title.textContent = title.dataset.title.replace("#", index + 1);
        title.nextElementSibling.hidden = children.length === 1;
      }
      renderItem(row, items);
    });
  }

  form.addEventListener("input", ({ target }) => {
    const change = buildFieldChange(target);
    source.submit("edit", [change], { group: target.matches("select, [type=checkbox]") ? undefined : `${source.id} ${change.item} ${change.field}` });
  });

  form.addEventListener("click", ({ target, detail: clickCount }) => {
    // The second click of a double click would add a second row, or remove the next one.
    if (!target.matches("button") || clickCount > 1) return;
    const id = getItemId(target), items = source.items, kind = target.dataset.add;
    if (kind) {
      const change = buildAddChange(kind, id, listChildren(items, id, kind));
      source.submit("add", [change]);
      form.querySelector(`[data-item="${change.item}"] [data-field]`).focus();
    } else {
      const removed = [...listChildren(items, id), [id, items.get(id)]];
      source.submit("delete", removed.map(([item, old]) => ({ item, field: null, old, new: null })));
    }
  });

  const render = () => renderItem(form, source.items);
  source.addEventListener("change", render);
  render();
}
