// The list of the user's chats.

import {$, element, redraw} from "./dom.js";
import {inBrowser} from "./saved.js";
import {get} from "./server.js";

const PAGE = 50, MOST = 1000;

export class ChatList {
  #sessions = [];
  #limit = PAGE;
  #current;
  #version = 0;

  constructor(isAnonymous) {
    this.isAnonymous = isAnonymous;
    $("#older-chats").onclick = () => {
      this.#limit += PAGE;
      this.read();
    };
  }

  async read() {
    const version = ++this.#version;
    const found = this.isAnonymous
      ? {sessions: inBrowser.get("chats") ?? []}
      : await get(`sessions?limit=${this.#limit}`).catch(() => null);
    if (!found || version !== this.#version) return;
    this.#sessions = found.sessions;
    $("#older-chats").hidden = !found.next || this.#limit >= MOST;
    this.mark(this.#current);
  }

  /** A chat has changed, or with no title it is gone. */
  note(id, title) {
    if (this.isAnonymous) {
      const others = (inBrowser.get("chats") ?? []).filter((session) => session.id !== id);
      inBrowser.set("chats", title === undefined ? others : [{id, title}, ...others].slice(0, MOST));
    }
    return this.read();
  }

  mark(current) {
    this.#current = current;
    const items = this.#sessions.map(({id, title, pending = [], waiting = []}) => ({id, title, waits: pending.length + waiting.length > 0}));
    redraw($("#chats"), items, ({id, title, waits}) => element("li",
      element("a.item", {href: `#chat/${encodeURIComponent(id)}`},
        element("span", {dir: "auto"}, title || "Untitled"), waits && element("span.badge", "waiting"))));
    $("#chats").querySelectorAll("a").forEach((link, at) => link.ariaCurrent = items[at].id === current ? "page" : null);
  }
}
