// A playground session's unanswered input, kept in the browser. Text is saved synchronously, so navigation cannot lose it.

const STORE_NAME = "files";

function awaitRequest(request) {
  return new Promise((resolve, reject) => Object.assign(request, { onsuccess: () => resolve(request.result), onerror: () => reject(request.error) }));
}

const openRequest = indexedDB.open("shinsa playground");
openRequest.onupgradeneeded = () => openRequest.result.createObjectStore(STORE_NAME);
const databasePromise = awaitRequest(openRequest);

export class MessageDraft {
  /** The composer's text and attachments. */
  text = "";
  files = [];
  /** The `{index, text}` of the last message, until it is answered, and its attachments. */
  attempt = null;
  attemptFiles = [];
  /** Whether the composer was filled from `attempt`, so that sending it is a retry even after an edit. */
  isRestored = false;
  #key;

  constructor(key) {
    this.#key = `shinsa message draft ${key}`;
    Object.assign(this, JSON.parse(localStorage.getItem(this.#key)));
  }

  async loadFiles() {
    const store = (await databasePromise).transaction(STORE_NAME).objectStore(STORE_NAME);
    Object.assign(this, await awaitRequest(store.get(this.#key)));
  }

  saveText() {
    const { text, attempt, isRestored } = this;
    if (text || attempt) localStorage.setItem(this.#key, JSON.stringify({ text, attempt, isRestored }));
    else localStorage.removeItem(this.#key);
  }

  async saveFiles() {
    const store = (await databasePromise).transaction(STORE_NAME, "readwrite").objectStore(STORE_NAME);
    const { files, attemptFiles } = this;
    if (files.length || attemptFiles.length) store.put({ files, attemptFiles }, this.#key);
    else store.delete(this.#key);
    store.transaction.commit();
  }
}
