// Building elements. Text only ever becomes a text node, so nothing from a dataset is read as markup.

/** h("a.chip.active", {href, onclick, style: {...}}, ...children). The properties may be left out. */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (name === "style") for (const [key, one] of Object.entries(value)) element.style.setProperty(key, one);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.includes("-") || !(name in element)) element.setAttribute(name, value);
    else element[name] = value;
  }
  return fill(element, ...rest);
}

/** Replaces the children. Focus stays on the element with the same `data-focus`, for those who use keys. */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.focus;
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  if (focused) element.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus();
  return element;
}

export const kbd = (key) => h("kbd", { "aria-hidden": "true" }, key);

export function button(label, onclick, { key, kind = "", ...properties } = {}) {
  const focus = typeof label === "string" ? label : properties.title;
  const all = { type: "button", onclick, "data-focus": focus, "aria-keyshortcuts": key, ...properties };
  return h(`button.${kind}`, all, label, key && kbd(key));
}

const ICONS = {
  play: "M5 3l8 5-8 5z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  back: "M4 4v8M12 4L7 8l5 4z",
  forward: "M12 4v8M4 4l5 4-5 4z",
  left: "M10 3.5L5.5 8l4.5 4.5",
  right: "M6 3.5L10.5 8 6 12.5",
  close: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  table: "M2.5 4h11M2.5 8h11M2.5 12h11",
  grid: "M3 3h4v4H3zM9 3h4v4H9zM3 9h4v4H3zM9 9h4v4H9z",
  theme: "M8 2.5a5.5 5.5 0 100 11 5.5 5.5 0 000-11zM8 2.5v11M10 4v8M12 5.5v5",
};

export function iconButton(name, title, onclick, properties = {}) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 16 16");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return button(svg, onclick, { kind: "icon", title, "aria-label": title, ...properties });
}

export const empty = (title, ...lines) =>
  h(
    ".empty",
    h("h2", title),
    lines.map((line) => line && h("p", line)),
  );

export const emptyStore = () =>
  empty("This store has no episodes yet", ["Add some with ", h("code", "regrasp ingest SOURCE"), "."]);

export const problem = (error, ...more) => h(".problem", { role: "alert" }, h("p", error.message), more);

/** A column is [title, cell, isNumber]. */
export function table(columns, rows) {
  const side = (isNumber) => (isNumber ? ".number" : "");
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        columns.map(([title, , isNumber]) => h(`th${side(isNumber)}`, title)),
      ),
    ),
    h(
      "tbody",
      rows.map((row) =>
        h(
          "tr",
          columns.map(([, cell, isNumber]) => h(`td${side(isNumber)}`, cell(row))),
        ),
      ),
    ),
  );
}

/** A setting that this browser remembers. */
export function setting(name, usual, storage = localStorage) {
  return {
    get: () => JSON.parse(storage.getItem(`regrasp.${name}`)) ?? usual,
    set: (value) => storage.setItem(`regrasp.${name}`, JSON.stringify(value)),
  };
}
