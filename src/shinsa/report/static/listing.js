// The list of cases. The URL fragment stores its state: the filters, the page and the selected case.
const getElement = (id) => document.getElementById(id);
const index = JSON.parse(getElement("index").textContent);
const form = getElement("filters");
const list = getElement("list");
const chunks = document.querySelectorAll(".chunk");
const fields = [...form.querySelectorAll("[name]")];
const allCaseIndices = index.keys.map((_, caseIndex) => caseIndex);
const inlineCases = [...list.children];
const decompressedData = new WeakMap();
const decompressedChunks = new Map();
const MAX_PRINTED_CASES = 3000;
let matchingIndices = allCaseIndices;
let visibleIndices = [];
let page = 1;
let latestRenderId = 0;

function decompressJson(element) {
  if (!decompressedData.has(element)) {
    const text = atob(element.textContent);
    const bytes = new Uint8Array(text.length);
    for (let offset = 0; offset < text.length; offset++) bytes[offset] = text.charCodeAt(offset);
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    decompressedData.set(element, new Response(stream).json());
  }
  return decompressedData.get(element);
}

const getChunkIndex = (caseIndex) => Math.floor((caseIndex - inlineCases.length) / index.chunkSize);

async function loadCases(caseIndices) {
  for (const chunkIndex of new Set(caseIndices.map(getChunkIndex))) {
    if (chunkIndex >= 0) decompressedChunks.set(chunkIndex, await decompressJson(chunks[chunkIndex]));
  }
}

// Returns undefined if loadCases has not loaded the case.
function getCaseElement(caseIndex) {
  if (caseIndex < inlineCases.length) return inlineCases[caseIndex];
  const cases = decompressedChunks.get(getChunkIndex(caseIndex));
  if (!cases) return undefined;
  const template = document.createElement("template");
  template.innerHTML = cases[(caseIndex - inlineCases.length) % index.chunkSize];
  return template.content.firstElementChild;
}

async function filterCases() {
  let caseIndices = allCaseIndices;
  for (const { name, value } of fields) {
    if (name === "text" && value.trim()) {
      const texts = await decompressJson(getElement("texts"));
      const terms = value.normalize("NFKC").toLowerCase().trim().split(/\s+/);
      caseIndices = caseIndices.filter((caseIndex) => terms.every((term) => texts[caseIndex].includes(term)));
    } else if (name !== "text" && value) {
      const members = new Set(new Map(index.facets[name]).get(value));
      caseIndices = caseIndices.filter((caseIndex) => members.has(caseIndex));
    }
  }
  return caseIndices;
}

function setFormattedText(element, values) {
  element.textContent = element.dataset.format.replace(/\{(\w+)\}/g, (_, name) => values[name].toLocaleString("en"));
}

function showMedia(element) {
  for (const link of element.querySelectorAll("[data-media]")) {
    const copy = getElement(link.dataset.media).cloneNode();
    copy.removeAttribute("id");
    copy.removeAttribute("loading");
    copy.title = link.textContent;
    copy.preload = "metadata";
    link.replaceWith(copy);
  }
}

// Renders the current page, or the page of case `targetIndex`. Returns that case's element.
async function renderPage(targetIndex = -1) {
  const renderId = ++latestRenderId;
  const caseIndices = await filterCases();
  const pages = Math.max(1, Math.ceil(caseIndices.length / index.pageSize));
  if (caseIndices.includes(targetIndex)) page = Math.floor(caseIndices.indexOf(targetIndex) / index.pageSize) + 1;
  page = Math.min(Math.max(page, 1), pages);
  const pageIndices = caseIndices.slice((page - 1) * index.pageSize, page * index.pageSize);
  await loadCases(pageIndices);
  if (renderId !== latestRenderId) return undefined;
  const elements = pageIndices.map(getCaseElement);
  matchingIndices = caseIndices;
  visibleIndices = pageIndices;
  // A beforeprint handler cannot await decompression, so the printable cases are loaded in advance.
  list.dataset.printable = "false";
  loadCases(caseIndices.slice(0, MAX_PRINTED_CASES)).then(() => {
    if (renderId === latestRenderId) list.dataset.printable = "true";
  });
  list.replaceChildren(...elements);
  elements.filter((element) => element.open).forEach(showMedia);
  setFormattedText(getElement("found"), { found: caseIndices.length, total: allCaseIndices.length });
  setFormattedText(getElement("page"), { page, pages });
  getElement("none").hidden = caseIndices.length > 0;
  getElement("pager").hidden = pages === 1;
  getElement("previous").disabled = page === 1;
  getElement("next").disabled = page === pages;
  updateExpandLabel();
  return elements[pageIndices.indexOf(targetIndex)];
}

function saveStateToUrl(key) {
  const state = new URLSearchParams(fields.filter((field) => field.value).map((field) => [field.name, field.value]));
  if (key) state.set("case", key);
  else if (page > 1) state.set("page", page);
  const url = `${location.href.split("#")[0]}#${state}`;
  history.replaceState(null, "", url);
}

async function loadStateFromUrl() {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const field of fields) {
    field.value = state.get(field.name) ?? "";
    if (field.selectedIndex < 0) field.value = "";
  }
  page = Number.parseInt(state.get("page"), 10) || 1;
  const element = await renderPage(index.keys.indexOf(state.get("case")));
  if (element) {
    element.open = true;
    element.scrollIntoView();
    element.firstElementChild.focus({ preventScroll: true });
  } else if (location.hash.includes("=")) {
    getElement("cases").scrollIntoView();
  }
}

async function changePage(step) {
  page += step;
  await renderPage();
  saveStateToUrl();
  getElement("cases").scrollIntoView();
  list.querySelector("summary").focus({ preventScroll: true });
}

const areAllCasesOpen = () => list.children.length > 0 && [...list.children].every((element) => element.open);

function updateExpandLabel() {
  getElement("expand").textContent = getElement("expand").dataset[areAllCasesOpen() ? "close" : "open"];
}

form.hidden = allCaseIndices.length < 2;
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.name === "text" && !event.isComposing) event.preventDefault();
});
form.addEventListener("input", () => {
  page = 1;
  saveStateToUrl();
  renderPage();
});
getElement("previous").addEventListener("click", () => changePage(-1));
getElement("next").addEventListener("click", () => changePage(1));
getElement("expand").addEventListener("click", () => {
  const open = !areAllCasesOpen();
  for (const element of list.children) element.open = open;
});
list.addEventListener("toggle", ({ target }) => {
  if (target.open) showMedia(target);
  updateExpandLabel();
}, true);
list.addEventListener("click", ({ target }) => {
  const element = target.closest(".case > summary")?.parentElement;
  if (element) saveStateToUrl(element.open ? undefined : index.keys[visibleIndices[[...list.children].indexOf(element)]]);
});
addEventListener("hashchange", loadStateFromUrl);

addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    form.elements.text.focus();
  } else if (event.key === "j" || event.key === "k") {
    const current = event.target.closest(".case");
    const next = current ? current[event.key === "j" ? "nextElementSibling" : "previousElementSibling"] : list.firstElementChild;
    next?.firstElementChild.focus();
  }
});

// Prints all cases that match the filters instead of one page, and expands those that did not pass.
addEventListener("beforeprint", () => {
  const pageElements = [...list.children];
  const elements = matchingIndices.slice(0, MAX_PRINTED_CASES).map(getCaseElement).filter(Boolean);
  list.replaceChildren(...elements);
  setFormattedText(getElement("printed"), { printed: elements.length, found: matchingIndices.length });
  getElement("printed").hidden = elements.length === matchingIndices.length;
  const closed = list.querySelectorAll(".case:not([open], :has(> summary .badge.passed))");
  for (const element of closed) {
    element.open = true;
    showMedia(element);
  }
  addEventListener("afterprint", () => {
    for (const element of closed) element.open = false;
    list.replaceChildren(...pageElements);
  }, { once: true });
});

loadStateFromUrl();
