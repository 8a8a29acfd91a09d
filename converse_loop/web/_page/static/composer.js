// The box for writing a message, with its attachments.

import {$, button, confirmed, element, redraw} from "./dom.js";
import {inTab} from "./saved.js";
import {randomId} from "./server.js";

const prompt = $("#prompt");
const hasKeyboard = matchMedia("(pointer: fine), (pointer: none)");
const attached = new WeakMap();  // By chat.

const titles = (calls) => new Intl.ListFormat("en").format(calls.map((call) => `“${call.title}”`));

const inBase64 = (file) => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), {onload: () => resolve(reader.result.split(",")[1] ?? ""), onerror: reject});
  reader.readAsDataURL(file);
});

export class Composer {
  #chat;
  #problem = "";
  #reading = Promise.resolve();

  /** `onSend` is told when a message leaves. */
  constructor(maxBytes, onSend) {
    Object.assign(this, {maxBytes, onSend});
    $("#composer").onsubmit = (event) => {
      event.preventDefault();
      this.#send();
    };
    prompt.oninput = () => this.#write(prompt.value);
    prompt.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard.matches) return;
      event.preventDefault();
      this.#send();
    };
    prompt.onpaste = ({clipboardData}) => {
      // A spreadsheet copies its cells both as text and as a picture.
      if (!clipboardData.getData("text/plain")) this.#attach(clipboardData.files);
    };
    $("#stop").onclick = (event) => event.detail > 1 || this.#chat.stop();
    $("#attach").onclick = () => $("#picker").click();
    $("#picker").onchange = ({target}) => {
      this.#attach(target.files);
      target.value = "";
    };
    $("#chat").ondragover = (event) => !event.dataTransfer.types.includes("Files");
    $("#chat").ondrop = (event) => {
      if (event.dataTransfer.files.length) event.preventDefault();
      this.#attach(event.dataTransfer.files);
    };
  }

  get #files() {
    return attached.get(this.#chat) ?? [];
  }

  /** Each chat has its own draft. `name` is the chat's in the address, which is empty until its first message. */
  open(chat, name) {
    this.#chat = chat;
    this.draftName = `draft ${name}`;
    this.#write(inTab.get(this.draftName) ?? "");
    if (hasKeyboard.matches) prompt.focus();
  }

  takeBack = ({text, files}) => {
    attached.set(this.#chat, [...files, ...this.#files]);
    this.#write([text, prompt.value].filter(Boolean).join("\n\n"));
    prompt.focus();
  };

  draw() {
    const chat = this.#chat, {pending, stop_reason: reason} = chat.view;
    const hadFocus = document.activeElement === $("#stop");
    $("#stop").hidden = chat.outgoing || !(chat.isBusy || reason === "waiting");
    $("#stop").textContent = chat.isStopping ? "Stopping…" : "Stop";
    if (hadFocus && $("#stop").hidden) prompt.focus();
    $("#send").ariaDisabled = !this.#maySend;
    const warning = pending.length && prompt.value ? `Sending this withdraws ${titles(pending)}.` : "";
    const note = this.#problem || warning;
    if ($("#composer-note").textContent !== note) $("#composer-note").textContent = note;
    redraw($("#files"), this.#files.map(({id, name}) => ({id, name})), ({id, name}) => {
      const remove = button("×", () => {
        attached.set(this.#chat, this.#files.filter((file) => file.id !== id));
        this.#write(prompt.value);
        prompt.focus();
      }, "quiet");
      return element("li", name, Object.assign(remove, {ariaLabel: `Remove ${name}`}));
    });
  }

  get #maySend() {
    return !this.#chat.isBusy && !this.#chat.isLoading && Boolean(prompt.value.trim() || this.#files.length);
  }

  #write(text) {
    if (prompt.value !== text) prompt.value = text;
    inTab.set(this.draftName, text);
    prompt.style.height = "auto";
    prompt.style.height = `${prompt.scrollHeight}px`;
    this.#problem = "";
    this.draw();
  }

  #attach([...chosen]) {
    const chat = this.#chat;
    this.#problem = "";
    this.#reading = this.#reading.then(async () => {
      for (const file of chosen) {
        const files = attached.get(chat) ?? [], {name, size} = file;
        if (files.reduce((sum, each) => sum + each.size, size) > this.maxBytes) {
          this.#problem = `“${name}” is too large. A message may have ${+(this.maxBytes / 1e6).toPrecision(2)} MB of files.`;
          continue;
        }
        await inBase64(file).then(
          (data) => attached.set(chat, [...attached.get(chat) ?? [], {id: randomId(), name, size, data}]),
          () => this.#problem = `“${name}” cannot be read.`);
      }
      this.draw();
    });
  }

  async #send() {
    const chat = this.#chat;
    await this.#reading;
    if (!this.#maySend) return;
    if (chat.outgoing) {
      this.#problem = "Your last message was not sent. Send it again, or edit it.";
      return this.draw();
    }
    if (chat.view.pending.length && null === await confirmed({
      title: "Withdraw your request?",
      text: `Nobody has decided on ${titles(chat.view.pending)} yet. A new message withdraws it, so it will not happen.`,
      no: "Keep waiting",
      yes: "Withdraw and send",
    })) return;
    if (chat !== this.#chat || !this.#maySend) return;
    const message = {text: prompt.value.trim() && prompt.value, files: this.#files};
    attached.delete(chat);
    this.#write("");
    chat.send(message);
    this.onSend();
  }
}
