// Building elements. Whatever a user, a model or a tool wrote enters the page as a text node, except through `prose`.

export const $ = (selector) => document.querySelector(selector);

/** `element("p.note", {title: "…"}, ...children)`. The properties may be left out, and so are children that are false. */
export function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(made, children.shift());
  made.append(...children.flat().filter(Boolean));
  return made;
}

/** The second click of a double click does nothing, since it may land on a button that took the first one's place. */
export function button(label, act, kind = "plain") {
  return element(`button.${kind}`, {type: "button", onclick: (event) => event.detail > 1 || act()}, label);
}

// The Content-Security-Policy allows this one way of making HTML from a string.
const asGiven = {createHTML: (html) => html};
const rendered = window.trustedTypes?.createPolicy("markdown", asGiven) ?? asGiven;

/** Markdown as the server rendered it, which holds none of its writer's own HTML. */
export const prose = (html) => element("div.prose", {dir: "auto", innerHTML: rendered.createHTML(html)});

/** A value as the server put it in words: a string, a list of values, or `{fields: [[label, value], …]}`. */
export function value(shown) {
  if (typeof shown === "string") return element("span.value", {dir: "auto"}, shown);
  if (Array.isArray(shown)) return element("ol.values", shown.map((item) => element("li", value(item))));
  return element("dl", shown.fields.flatMap(([label, item]) => [element("dt", label), element("dd", value(item))]));
}

const drawnFrom = new WeakMap();

/** Give `parent` a child for each item. A child whose item is unchanged stays, with its focus and what was typed in it. */
export function redraw(parent, items, draw) {
  const old = new Map();
  for (const child of parent.children) old.set(drawnFrom.get(child), [...old.get(drawnFrom.get(child)) ?? [], child]);
  const children = items.map((item) => {
    const key = JSON.stringify(item), child = old.get(key)?.shift() ?? draw(item);
    drawnFrom.set(child, key);
    return child;
  });
  for (const child of [...old.values()].flat()) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** Ask before something that cannot be undone. This gives null for no, and for yes the text of the optional field. */
export function confirmed({title, text, yes, no = "Cancel", field}) {
  const input = field && element("input", {autofocus: true});
  const dialog = element("dialog.confirm", {ariaLabel: title}, element("form", {method: "dialog"},
    element("h2", title),
    element("p", text),
    field && element("label", field, input),
    element("div.buttons",
      element("button", {type: "button", autofocus: !field, onclick: () => dialog.close()}, no),
      element("button.danger", {value: "yes", onclick: (event) => event.detail < 2}, yes))));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? input?.value.trim() ?? "" : null);
    };
  });
}
