// Which view the address names, and keeping it up to date.

import {identify, isIdentifying} from "./account.js";
import {Chat} from "./chat.js";
import {ChatList} from "./chats.js";
import {Composer} from "./composer.js";
import {showDetails} from "./details.js";
import {$, confirmed} from "./dom.js";
import {Queue} from "./queue.js";
import {connection} from "./server.js";
import {drawThread, toNewest} from "./thread.js";

const POLL_MS = 2000;

connection.addEventListener("lost", () => $("#offline").hidden = false);
connection.addEventListener("reached", () => $("#offline").hidden = true);

const me = await identify();
const opened = new Map();  // By id. A chat that the user leaves goes on with its answer.
const list = new ChatList(me.id === null), queue = me.is_approver ? new Queue() : null;
const composer = new Composer(me.max_attachment_bytes, () => {
  history.replaceState(null, "", `#chat/${encodeURIComponent(chat.id)}`);
  composer.open(chat, chat.id);
  list.mark(chat.id);
  toNewest();
});
let chat, wantsDetails = false, frame;

function chatNamed(id) {
  if (opened.has(id)) return opened.get(id);
  const made = new Chat(id);
  made.addEventListener("change", () => made === chat && (frame ??= requestAnimationFrame(draw)));
  made.addEventListener("stored", () => {
    list.note(made.id, made.exists ? titleOf(made) : undefined);
    if (made === chat && wantsDetails) showDetails(chat);
  });
  opened.set(made.id, made);
  return made;
}

const titleOf = ({view}) => view.entries.find((entry) => entry.kind === "user")?.text.trim().slice(0, 80) || "Untitled";

function idInAddress() {
  try {
    return decodeURIComponent(location.hash.match(/^#chat\/(.+)/)[1]);
  } catch {
    return undefined;
  }
}

function route() {
  const id = idInAddress(), inQueue = queue && location.hash === "#approvals";
  chat = inQueue ? null : chatNamed(id);
  $("#sidebar").hidePopover();
  $("#chat").hidden = inQueue;
  $("#queue").hidden = $("#clear-decided").hidden = !inQueue;
  $("#to-queue").ariaCurrent = inQueue ? "page" : null;
  list.mark(id);
  if (inQueue) {
    queue.poll();
    $("#heading").focus();
  } else {
    composer.open(chat, id ?? "");
    if (id) chat.open();
    if (wantsDetails) showDetails(chat);
  }
  draw();
  toNewest();
}

function draw() {
  frame = null;
  const hasDetails = me.shows_details && chat?.exists;
  $("#heading").textContent = !chat ? "Approvals" : chat.exists ? titleOf(chat) : chat.isLoading ? "" : "New chat";
  $("#delete").hidden = !chat?.exists;
  $("#show-details").hidden = !hasDetails;
  $("#show-details").ariaExpanded = wantsDetails;
  $("#details").hidden = !(hasDetails && wantsDetails);
  if (!chat) return;
  drawThread(chat, composer.takeBack);
  composer.draw();
}

$("#show-details").onclick = () => {
  if (wantsDetails = !wantsDetails) showDetails(chat);
  draw();
};

$("#delete").onclick = async () => {
  const doomed = chat;
  const question = {title: "Delete this chat?", text: `“${titleOf(doomed)}” cannot be brought back.`, yes: "Delete"};
  if (await confirmed(question) === null || !await doomed.delete()) return;
  opened.delete(doomed.id);
  list.note(doomed.id);
  if (chat === doomed) location.replace("#");
};

async function poll() {
  if (document.hidden || isIdentifying()) return;
  if (!$("#offline").hidden) await identify().then(() => list.read());
  await Promise.all([chat?.poll(), queue?.poll()]);
}

$("#sidebar").onclick = ({target}) => target.closest("a") && $("#sidebar").hidePopover();
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", poll);
$("#to-queue").hidden = !queue;
$("#app").hidden = false;
route();
list.read();
queue?.poll();
(function pollLater() {
  setTimeout(() => poll().finally(pollLater), POLL_MS);
})();
