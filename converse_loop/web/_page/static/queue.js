// The approvers' queue. No row moves or changes its height unless the approver clears the decided ones: new requests
// join at the end, and a row's outcome takes the place of its buttons.

import {$, button, element, value} from "./dom.js";
import {get, run} from "./server.js";
import {denial} from "./thread.js";
import {OUTCOMES, inSentence, when} from "./words.js";

const RETRY_MS = 1500;
const APPROVED = {ok: "Approved, and done", error: "Approved, but it failed", deferred: "Approved, and under way"};

const sessionOf = ({owner, session}) => JSON.stringify([owner, session]);

class Row {
  /** "open", "deciding", "held" (approved, while another call of its reply waits), "gone" or "ended". */
  state = "open";

  constructor(call, decide) {
    this.call = call;
    const deny = async () => {
      const decision = await denial(call.title);
      if (decision !== null) decide(this, decision);
    };
    this.status = element("p.outcome", {role: "status", tabIndex: -1});
    this.buttons = [button("Deny", deny), button("Approve", () => decide(this, true), "primary")];
    this.item = element("li.card.waits",
      element("h2", call.title),
      element("p.note", element("bdi", call.owner ?? "Anonymous"), ` · ${when(call.at)} · `, element("bdi", call.chat)),
      call.input && value(call.input),
      element("div.buttons.decision", this.status, this.buttons));
  }

  show(state, words = "", tone = "neutral") {
    const hadFocus = this.buttons.includes(document.activeElement);
    this.state = state;
    this.item.classList.toggle("waits", state === "open");
    Object.assign(this.status, {textContent: words, title: words, className: `outcome ${tone}`});
    for (const each of this.buttons) each.hidden = state !== "open";
    if (hadFocus && state !== "open") this.status.focus({preventScroll: true});
  }

  end(outcome) {
    const [words, tone] = OUTCOMES[outcome];
    this.show("ended", APPROVED[outcome] ?? (["denied", "withdrawn"].includes(outcome) ? words : `Approved. ${words}`), tone);
  }
}

export class Queue {
  #rows = new Map();  // By call id.
  #decisions = 0;

  constructor() {
    $("#clear-decided").onclick = () => {
      this.clear();
      $("#heading").focus();
    };
  }

  get #deciding() {
    return [...this.#rows.values()].some((row) => row.state === "deciding");
  }

  clear() {
    for (const [id, row] of this.#rows) {
      if (row.state !== "gone" && row.state !== "ended") continue;
      row.item.remove();
      this.#rows.delete(id);
    }
    this.#count();
  }

  async poll() {
    const decisions = this.#decisions, found = await get("view/queue").catch((failure) => failure);
    if (found instanceof Error) {
      if (found.status) $("#queue-note").textContent = `The queue cannot be read. ${inSentence(found)}`;
      return;
    }
    if (decisions !== this.#decisions) return;  // The list may be from before a decision.
    const waiting = new Set(found.calls.map((call) => call.id));
    const sessions = new Set(found.calls.map(sessionOf));
    for (const [id, row] of this.#rows) {
      if (row.state === "held" && !sessions.has(sessionOf(row.call)) && !found.has_more && !this.#deciding) {
        this.#send(row, true);  // Someone else has dealt with the rest, and the reply to this tells the outcome.
      }
      if (waiting.has(id) && row.state === "gone") row.show("open");
      if (!waiting.has(id) && row.state === "open" && !found.has_more) {
        row.show("gone", "No longer waiting: it was withdrawn, or someone else decided");
      }
    }
    for (const call of found.calls.filter(({id}) => !this.#rows.has(id))) {
      const row = new Row(call, this.#decide);
      this.#rows.set(call.id, row);
      $("#requests").append(row.item);
    }
    this.hasMore = found.has_more;
    if ($("#queue").hidden) this.clear();
    this.#count();
  }

  #count() {
    const open = [...this.#rows.values()].filter((row) => row.state === "open").length;
    $("#queue-count").textContent = open || "";
    $("#clear-decided").ariaDisabled = open === this.#rows.size;
    const note = this.hasMore ? "More requests wait than can be shown." : open ? "" : "Nothing waits for approval.";
    if ($("#queue-note").textContent !== note) $("#queue-note").textContent = note;
  }

  #decide = (row, decision) => row.state === "open" && this.#send(row, decision);

  async #send(row, decision) {
    const {id, owner, session} = row.call;
    row.show("deciding", decision === true ? "Approving…" : "Denying…", "open");
    this.#count();
    // The same decision again runs nothing twice, so it is sent until the server has said how the call ended.
    while (row.state === "deciding") {
      try {
        for await (const event of await run({owner, session, approvals: {[id]: decision}})) this.#hear(row, event, decision);
      } catch (failure) {
        if (row.state !== "deciding") break;  // The call's outcome is known, whatever became of the answer after it.
        if (failure.mayRetry) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
        else if (failure.status === 409) row.show("ended", "Not decided: it was withdrawn, or someone else decided");
        else if (failure.status >= 500) row.show("open", "The server failed. Decide again to learn the outcome.", "bad");
        else row.show("open", `Not decided. ${inSentence(failure)}`, "bad");
      }
    }
    this.#decisions++;
    this.#count();
  }

  #hear(row, event, decision) {
    const outcomes = event.type === "call" ? {[event.id]: event.entry.outcome} : event.outcomes ?? {};
    for (const [id, outcome] of Object.entries(outcomes)) {
      const named = this.#rows.get(id);
      if (["deciding", "held"].includes(named?.state) && !["running", "pending", "unstarted"].includes(outcome)) named.end(outcome);
    }
    if (event.type !== "result" || row.state !== "deciding") return;
    if (decision !== true) row.end("denied");
    else if (event.stop_reason === "approval") row.show("held", "Approved. It runs once this chat’s other requests are decided", "open");
    else row.end("unstarted");
  }
}
