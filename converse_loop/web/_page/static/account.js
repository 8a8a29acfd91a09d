// Who the user is: signing in, signing in again when that has expired, and signing out.

import {$} from "./dom.js";
import {inTab} from "./saved.js";
import {call, connection, get} from "./server.js";

const RETRY_MS = 2000;
const signsIn = document.body.dataset.signsIn === "yes";
const dialog = $("#sign-in"), form = dialog.querySelector("form");
let finding = null;

/** The user, once the server knows them. What another user left in this tab is dropped. */
export const identify = () => finding ??= find().finally(() => finding = null);
export const isIdentifying = () => finding !== null;

async function find() {
  for (;;) {
    try {
      const me = await get("view/me"), before = inTab.get("user");
      dialog.close();
      if (before && before.id !== me.id) return startAfresh(inTab.get("token"), inTab.get("name"));
      inTab.set("user", {id: me.id});
      $("#user").textContent = inTab.get("name") ?? me.id ?? "";
      return me;
    } catch (failure) {
      if (failure.isRefusal) await signIn();
      else await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

function signIn() {
  const note = $("#sign-in-note"), hasExpired = inTab.get("user") || inTab.get("token");
  form.querySelector("fieldset").hidden = form.querySelector("fieldset").disabled = !signsIn;
  form.querySelector("button").textContent = signsIn ? "Sign in" : "Reload";
  if (signsIn) note.textContent = hasExpired ? "Your sign-in has expired. What you wrote is kept." : "";
  else note.textContent = "You are not signed in. Sign in to this site, and then reload the page.";
  form.user.value = inTab.get("name") ?? "";
  if (!dialog.open) dialog.showModal();
  if (form.user.value) form.password.focus();
  return new Promise((resolve) => {
    dialog.onclose = resolve;  // After Escape the server is asked again, and so the dialog comes back.
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (!signsIn) return location.reload();
      note.textContent = "";
      try {
        const {token} = await call("POST", "sign-in", {name: form.user.value, password: form.password.value});
        inTab.set("token", token);
        inTab.set("name", form.user.value);
        form.reset();
        resolve();
      } catch (failure) {
        note.textContent = failure.message;
      }
    };
  });
}

function startAfresh(token, name) {
  inTab.clear();
  inTab.set("token", token);
  inTab.set("name", name);
  $("#app").hidden = true;
  history.replaceState(null, "", location.pathname);
  location.reload();
  return new Promise(() => {});  // Nothing more may happen as the user who has left.
}

connection.addEventListener("refused", identify);
$("#sign-out").hidden = !signsIn;
$("#sign-out").onclick = () => startAfresh();
