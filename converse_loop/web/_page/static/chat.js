// One chat: what the server has of it, the run that this tab follows, and the message that is on its way.

import {inTab} from "./saved.js";
import {call, get, randomId, run} from "./server.js";
import {inSentence} from "./words.js";

const EMPTY = {entries: [], pending: [], questions: [], stop_reason: null, done: false};
const BROKEN_OFF = ["interrupted", "deadline", "error"];
const PAUSED = ["approval", "waiting"];

/** Reports "change" whenever there is something new to draw, and "stored" when the list of chats may differ. */
export class Chat extends EventTarget {
  view = EMPTY;
  problem = "";
  isRunning = false;
  isStopping = false;
  #isStale = false;
  #draft = null;  // The entry whose text is being streamed.
  #version = 0;  // Counts runs and reads, so that a slow read cannot replace something newer.

  constructor(id) {
    super();
    this.id = id ?? randomId();
    this.isLoading = this.#isStale = Boolean(id);
    this.outgoing = inTab.get(`outgoing ${this.id}`);
  }

  get exists() {
    return this.view.entries.length > 0;
  }

  get isBusy() {
    return this.isRunning || this.view.stop_reason === "running";
  }

  get #path() {
    return encodeURIComponent(this.id);
  }

  // Whether this tab awaits an answer. Only then is a run that broke off resumed without asking.
  get #awaitsAnswer() {
    return inTab.get(`awaits ${this.id}`);
  }

  set #awaitsAnswer(yes) {
    inTab.set(`awaits ${this.id}`, yes);
  }

  /** Send a message. Until the server has it, it is kept, and under its id it can be sent any number of times. */
  async send(message) {
    const {text, files, id = randomId()} = message;
    const interrupted = {id, text, files: [], lostFiles: files.length > 0, failure: "The page was reloaded."};
    inTab.set(`outgoing ${this.id}`, interrupted);  // Files would not fit in the tab's storage.
    this.outgoing = {id, text, files};
    const attachments = files.map(({name, data}) => ({name, data}));
    await this.#follow({prompt: text || null, attachments, request_id: id}, {
      taken: () => {
        this.discardOutgoing();
        this.view.entries.push({kind: "user", text, files: files.map((file) => file.name)});
      },
      refused: (failure) => {
        this.outgoing.failure = inSentence(failure);
        inTab.set(`outgoing ${this.id}`, {...interrupted, failure: this.outgoing.failure});
      },
    });
  }

  discardOutgoing() {
    inTab.set(`outgoing ${this.id}`, this.outgoing = null);
    this.#changed();
  }

  regenerate() {
    const taken = () => this.view.entries.splice(this.view.entries.findLastIndex((entry) => entry.kind === "user") + 1);
    return this.#follow({regenerate: true, request_id: randomId()}, {taken});
  }

  resume = () => this.#follow({});
  decide = (id, decision) => this.#follow({approvals: {[id]: decision}});

  answer(id, text) {
    const question = this.view.questions.find((each) => each.id === id);
    const answered = {...question, kind: "answered", answer: text};
    const taken = () => this.view.entries = this.view.entries.map((entry) => entry.id === id ? answered : entry);
    return this.#follow({results: {[id]: text}}, {taken});
  }

  async stop() {
    this.isStopping = true;
    this.#awaitsAnswer = false;
    this.#changed();
    await call("POST", `sessions/${this.#path}/stop`, {}).catch((failure) => {
      this.problem = `Not stopped. ${inSentence(failure)}`;
      this.isStopping = false;
    });
    if (!this.isRunning) await this.read();
    this.#changed();
  }

  async delete() {
    try {
      await call("DELETE", `sessions/${this.#path}`);
    } catch (failure) {
      if (failure.status !== 404) {
        this.problem = `Not deleted. ${inSentence(failure)}`;
        this.#changed();
        return false;
      }
    }
    this.discardOutgoing();
    return true;
  }

  /** Catch up with what happens elsewhere: a decision, a late result, another tab's run, or a server that is back. */
  async poll() {
    const waits = PAUSED.includes(this.view.stop_reason) || this.view.entries.some((each) => each.outcome === "deferred");
    if (this.#isStale || this.isBusy || waits) await this.open();
  }

  async open() {
    if (this.isRunning || !await this.read()) return;
    const reason = this.view.stop_reason;
    // A run that another request holds refuses to be resumed. One whose server was killed goes on.
    if (reason === "running" || (BROKEN_OFF.includes(reason) && this.#awaitsAnswer)) {
      this.#follow({}, {refused: () => {}, quietly: true});
    } else {
      this.#awaitsAnswer = PAUSED.includes(reason);
    }
  }

  async read() {
    const version = ++this.#version;
    const found = await get(`view/chats/${this.#path}`).catch((failure) => failure.status === 404 ? EMPTY : failure);
    if (version !== this.#version) return false;
    if (found instanceof Error) {
      this.#isStale = true;
      if (this.isLoading && found.status) this.problem = `This chat cannot be shown. ${inSentence(found)}`;
    } else {
      const isDifferent = found.stop_reason !== this.view.stop_reason;
      if (this.#isStale) this.problem = "";  // Whatever kept this chat from being read is over.
      this.view = found;
      this.isLoading = this.#isStale = false;
      this.isStopping &&= this.isBusy;
      if (isDifferent) this.dispatchEvent(new Event("stored"));
    }
    this.#changed();
    return !this.#isStale;
  }

  async #follow(body, {taken, refused, quietly} = {}) {
    if (this.isRunning) return;
    this.#version++;
    this.isRunning = true;
    if (!quietly) this.problem = "";
    this.#changed();
    let events;
    try {
      events = await run({session: this.id, ...body});
      this.#awaitsAnswer = true;
      this.view = {...this.view, entries: [...this.view.entries], pending: [], questions: [], stop_reason: "running"};
      taken?.();
      this.dispatchEvent(new Event("stored"));
      this.#changed();
      for await (const event of events) this.#hear(event);
    } catch (failure) {
      if (!events) {
        if (refused) refused(failure);
        else this.problem = inSentence(failure);
      } else if (failure.status) {  // The run has failed. A lost connection is left to the next poll.
        this.#awaitsAnswer = false;
        if (failure.status < 500) this.problem = failure.message;
      }
    }
    this.#draft = null;
    if (events || !refused) await this.read();
    this.isRunning = this.isStopping = false;
    this.#changed();
  }

  #hear(event) {
    const {entries} = this.view, known = event.id && entries.find((entry) => entry.id === event.id);
    switch (event.type) {
      case "draft":
        if (!this.#draft) entries.push(this.#draft = {kind: "answer"});
        Object.assign(this.#draft, {html: event.html, tail: event.tail});
        break;
      case "text_delta":
        this.#draft.tail += event.text;
        break;
      case "retry":
        if (this.#draft) entries.splice(entries.indexOf(this.#draft), 1);
        this.#draft = null;
        break;
      case "turn_end":
        this.#draft = null;
        break;
      case "call":
        if (!known) entries.push(event.entry);
        else if (known.kind === "call") Object.assign(known, event.entry);
        break;
      case "tool_progress":
        if (known) known.progress = event.data;
        break;
      case "result":
        this.#awaitsAnswer = PAUSED.includes(event.stop_reason) || event.stop_reason === "deadline";
    }
    this.#changed();
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }
}
