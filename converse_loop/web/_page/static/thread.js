// Drawing a chat: its entries, and after them whatever it waits for.

import {$, button, confirmed, element, prose, redraw, value} from "./dom.js";
import {OUTCOMES, unfinished} from "./words.js";

const scroller = $("#scroller");
let followsNewest = true, lastTop = 0;

export function toNewest() {
  followsNewest = true;
  scroller.scrollTop = scroller.scrollHeight;
  lastTop = scroller.scrollTop;
  $("#to-newest").hidden = true;
}

// Only scrolling up lets go of the newest message. Text that arrives moves the end away too, but not the reader.
scroller.onscroll = () => {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  followsNewest = isAtEnd || (followsNewest && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
  $("#to-newest").hidden = followsNewest;
};
$("#to-newest").onclick = () => {
  toNewest();
  scroller.focus();
};
const sizes = new ResizeObserver(() => followsNewest && toNewest());
for (const watched of [scroller, $("#thread")]) sizes.observe(watched);

/** `edit` is given the text and files of a message that was not sent. */
export function drawThread(chat, edit) {
  const hadFocus = $("#ending").contains(document.activeElement), asked = $(".question input");
  $("#log").ariaBusy = chat.isRunning;  // A screen reader then reads an answer once, and not at each word.
  const withCards = new Set([...chat.view.pending, ...chat.view.questions].map((call) => call.id));
  const entries = chat.view.entries.filter((entry) => !withCards.has(entry.id));
  redraw($("#log"), entries, (entry) => ENTRIES[entry.kind](entry));
  const endings = endingsOf(chat).map((ending) => ({...ending, chat: chat.id}));
  redraw($("#ending"), endings, (ending) => ENDINGS[ending.kind](ending, chat, edit));
  for (const control of $("#ending").querySelectorAll("button")) control.ariaDisabled = chat.isRunning;
  if (hadFocus && document.activeElement === document.body) scroller.focus();
  // What the user types next is most likely the answer to a new question, and not a new message.
  const field = $(".question input"), isWriting = $("#prompt").value !== "";
  if (field && field !== asked && !isWriting && document.activeElement.matches("#prompt, #scroller")) field.focus();
}

const ENTRIES = {
  user: ({text, files}) => element("div.user",
    files.length > 0 && element("ul.chips", files.map((name) => element("li", name))),
    text && element("p", {dir: "auto"}, text)),

  answer({html, tail, sources}) {
    const text = prose(html);
    let end = text;
    while (end.lastElementChild?.matches("p, ul, ol, li, blockquote, pre, pre > code")) end = end.lastElementChild;
    end.append(tail ?? "");
    return element("div.answer", text, sources?.length > 0 && element("p.note", `Sources: ${sources.join(", ")}`));
  },

  answered: ({html, about, answer}) => element("div.answered",
    prose(html), about && value(about), answer && element("div.user", value(answer))),

  output: (entry) => element("div.answer.card", value(entry.value)),

  reasoning: ({text}) => element("details.call", element("summary", "Reasoning"), element("div", value(text))),

  call({title, outcome, progress, input, result, is_inner: isInner}) {
    const [words, tone] = OUTCOMES[outcome], kind = isInner ? "call.inner" : "call";
    const said = outcome === "running" && typeof progress === "string" ? progress : words;
    const line = [element("b", title), " ", element(`span.outcome.${tone}`, said)];
    if (!input && !result) return element(`p.${kind}`, line);
    return element(`details.${kind}`, element("summary", line),
      element("div", input && value(input), result && [element("h3", "Result"), value(result)]));
  },
};

function endingsOf(chat) {
  const {pending, questions, stop_reason: reason, done, may_approve: mayApprove} = chat.view;
  const {outgoing, problem} = chat, isIdle = !chat.isBusy && !outgoing;
  const isPaused = reason === "approval" || reason === "waiting";
  return [
    !chat.exists && !chat.isLoading && !outgoing && {kind: "empty"},
    ...pending.map((call) => ({...call, kind: "approval", mayApprove})),
    ...questions.map((question) => ({kind: "question", ...question})),
    outgoing && {kind: "outgoing", ...outgoing, files: outgoing.files.map((file) => file.name)},
    (chat.isBusy || (chat.isLoading && !problem)) && {kind: "working", isLoading: chat.isLoading},
    problem && {kind: "problem", problem},
    isIdle && chat.exists && !isPaused && {kind: "ended", reason, done},
  ].filter(Boolean);
}

/** Gives false to deny with no reason, a reason, or null if the approver thought better of it. */
export async function denial(title) {
  const question = {title: `Deny “${title}”?`, text: "It will not run.", field: "Reason (optional)", yes: "Deny"};
  const reason = await confirmed(question);
  return reason === "" ? false : reason;
}

const ENDINGS = {
  empty: () => element("p.empty", "How can I help?"),

  working: ({isLoading}) => element("p.working", {role: "status"},
    element("i"), element("i"), element("i"), element("span.unseen", isLoading ? "Loading" : "Working")),

  problem: ({problem}) => element("p.problem", {role: "alert"}, problem),

  approval({id, title, input, mayApprove}, chat) {
    const deny = async () => {
      const decision = await denial(title);
      if (decision !== null) chat.decide(id, decision);
    };
    return element("section.card.approval", element("h2", title), input && value(input), mayApprove
      ? element("div.buttons", button("Deny", deny), button("Approve", () => chat.decide(id, true), "primary"))
      : element("p.note", "This waits for approval. You will see the decision here."));
  },

  question({id, html, about, choices}, chat) {
    const input = element("input", {ariaLabel: "Your answer", placeholder: "Your answer", required: true});
    const onsubmit = (event) => {
      event.preventDefault();
      chat.answer(id, input.value);
    };
    return element("form.card.question", {onsubmit}, prose(html), about && value(about),
      element("div.choices", choices.map((choice) => button(choice, () => chat.answer(id, choice)))),
      element("div.buttons", input, element("button.primary", "Answer")));
  },

  outgoing({failure, lostFiles, ...message}, chat, edit) {
    const takeBack = () => {
      edit(chat.outgoing);
      chat.discardOutgoing();
    };
    return element(failure ? "div.outgoing.unsent" : "div.outgoing", ENTRIES.user(message),
      failure && element("div.buttons",
        element("span.problem", {role: "alert"}, `Not sent. ${failure}`, lostFiles && " Attach its files again."),
        button("Edit", takeBack),
        !lostFiles && button("Send again", () => chat.isRunning || chat.send(chat.outgoing))));
  },

  ended({reason, done}, chat) {
    const [words, resume] = done ? [] : unfinished(reason);
    return element("div.ended",
      words && element(reason === "error" ? "span.problem" : "span.note", {role: "status"}, words),
      resume ? button(resume, chat.resume) : button("Regenerate", () => chat.regenerate(), "quiet"));
  },
};
