// What each model call of a chat did, took and cost.

import {$, element, redraw} from "./dom.js";
import {get} from "./server.js";
import {inSentence} from "./words.js";

const count = (number) => number.toLocaleString();
const dollars = (cost) => cost === null ? "unknown" : `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
const seconds = (time) => `${time.toFixed(time < 10 ? 2 : 1)} s`;
const share = (part, whole) => whole ? `${Math.round(100 * part / whole)}%` : "0%";
const pairs = (name, rows) => element(name, rows.map(([label, text]) => element("div", element("dt", label), element("dd", text))));

let version = 0;

export async function showDetails(chat) {
  const asked = ++version;
  const found = chat.exists ? await get(`view/turns/${encodeURIComponent(chat.id)}`).catch((failure) => failure) : {turns: []};
  if (asked !== version) return;
  const note = found instanceof Error ? inSentence(found) : !found.turns.length && "The model has not been called yet.";
  redraw($("#details"), note ? [{note}] : [{turns: found.turns}, ...found.turns.map((turn, at) => ({turn, at}))], draw);
}

function draw({note, turns, turn, at}) {
  if (note) return element("p.note", note);
  return turns ? overview(turns) : oneTurn(turn, at);
}

function overview(turns) {
  const sum = (name) => turns.reduce((total, turn) => total + (turn[name] ?? 0), 0);
  const isPriced = turns.every((turn) => turn.cost !== null || turn.error);
  const cost = {title: "Cost by turn", of: (turn) => turn.cost ?? 0, words: dollars};
  const tokens = {title: "Tokens by turn", of: (turn) => turn.input + turn.output, words: count};
  return element("section",
    pairs("dl.totals", [
      ["Cost", dollars(isPriced ? sum("cost") : null)],
      ["Model time", seconds(sum("seconds"))],
      ["From cache", share(sum("cached"), sum("input"))],
    ]),
    chart(turns, isPriced ? cost : tokens));
}

function chart(turns, {title, of, words}) {
  const most = turns.reduce((greatest, turn) => Math.max(greatest, of(turn)), 0);
  const bars = turns.map((turn, at) => {
    const bar = element("i", {title: `Turn ${at + 1}: ${words(of(turn))}`});
    bar.style.height = share(of(turn), most);
    return bar;
  });
  return element("figure",
    element("figcaption", element("span", title), element("span.note", `up to ${words(most)}`)),
    element("div.bars", {role: "img", ariaLabel: `${title}. Each figure is listed below.`}, bars));
}

function oneTurn(turn, at) {
  return element("section.turn",
    element("h2", element("span", `Turn ${at + 1}`), turn.cost !== null && element("span", dollars(turn.cost))),
    element("p.note", [turn.purpose, turn.model].filter(Boolean).join(" · ")),
    pairs("dl.facts", [
      ["Time", seconds(turn.seconds)],
      ["Tokens", `${count(turn.input)} in, ${count(turn.output)} out`],
      ["From cache", `${count(turn.cached)} (${share(turn.cached, turn.input)})`],
      turn.cache_miss && ["Cache miss", turn.cache_miss],
      turn.calls.length > 0 && ["Calls", turn.calls.join(", ")],
      turn.error && ["Failed", turn.error],
    ].filter(Boolean)));
}
