// The browser's own store, for samples that the user has saved and the server has not yet taken. It outlives a reload.

const STORE = "samples";

const settled = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

let database;

async function inStore(act) {
  database ??= settled(Object.assign(indexedDB.open("fl-aver"), {
    onupgradeneeded: ({ target }) => target.result.createObjectStore(STORE, { keyPath: "id" }),
  }));
  return settled(act((await database).transaction(STORE, "readwrite").objectStore(STORE)));
}

// A browser may refuse to store anything. The sample then lives as long as the page.
export const keep = (sample) => inStore((store) => store.put(sample)).catch(() => {});
export const release = (sample) => inStore((store) => store.delete(sample.id)).catch(() => {});
export const kept = () => inStore((store) => store.getAll()).catch(() => []);
