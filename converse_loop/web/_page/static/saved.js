// What outlives a reload. Each app on an origin has its own names.

const shelf = (storage) => ({
  get: (name) => JSON.parse(storage.getItem(`${location.pathname} ${name}`)),
  set(name, value) {
    if (value) storage.setItem(`${location.pathname} ${name}`, JSON.stringify(value));
    else storage.removeItem(`${location.pathname} ${name}`);
  },
  clear() {
    for (const key of Object.keys(storage)) if (key.startsWith(`${location.pathname} `)) storage.removeItem(key);
  },
});

/** The token, drafts and messages that were not sent. They end with the tab. */
export const inTab = shelf(sessionStorage);

/** The chats of a visitor who has no name, for whom the server keeps no list. */
export const inBrowser = shelf(localStorage);
