// Questions. Each gives a promise of the answer, or of undefined if it was dismissed.
import { button, fill, h, iconButton, problem } from "./dom.js";
import { notify } from "./notices.js";

const MOST_CHOICES = 200;
const plain = (text) => text.toLowerCase().replaceAll("_", " ");

export function openDialog(title, content, kind = "") {
  return new Promise((resolve) => {
    const answer = (value) => {
      dialog.close();
      dialog.remove();
      resolve(value);
    };
    const dialog = h(
      `dialog.${kind}`,
      { "aria-label": title, oncancel: () => answer() },
      h(".dialog-body", content(answer)),
      h("h2", title),
      iconButton("close", "Close", () => answer()),
    );
    dialog.addEventListener("mousedown", (event) => event.target === dialog && answer());
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** A choice is {label, hint, group, value}. `typed` may make further choices of what was typed. */
export function pick(title, choices, { placeholder = "Type to narrow", typed = () => [] } = {}) {
  return openDialog(title, (answer) => {
    let offered = [],
      current = 0;
    const list = h("ul.choices", { role: "listbox", id: "choices" });
    const input = h("input", {
      placeholder,
      role: "combobox",
      "aria-label": title,
      "aria-controls": "choices",
      "aria-expanded": "true",
    });

    function draw() {
      fill(
        list,
        offered.map((choice, number) =>
          h(
            "li",
            {
              role: "option",
              id: `choice-${number}`,
              "aria-selected": String(number === current),
              onclick: () => answer(choice.value),
            },
            h("b", choice.label),
            h("span.soft", choice.hint),
            h("span.soft", choice.group),
          ),
        ),
        !offered.length && h("li.soft", "Nothing matches."),
      );
      input.setAttribute("aria-activedescendant", `choice-${current}`);
      list.children[current]?.scrollIntoView({ block: "nearest" });
    }

    function narrow() {
      const text = plain(input.value.trim());
      const nearness = ({ label, group = "" }) =>
        [plain(label) === text, plain(label).startsWith(text), plain(`${group} ${label}`).includes(text)].indexOf(true);
      const matches = choices
        .filter((choice) => nearness(choice) >= 0)
        .sort((a, b) => (text ? nearness(a) - nearness(b) : 0));
      [offered, current] = [[...matches.slice(0, MOST_CHOICES), ...(text ? typed(input.value.trim()) : [])], 0];
      draw();
    }

    input.addEventListener("input", narrow);
    input.addEventListener("keydown", (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
      if (step === undefined || !offered.length || event.isComposing) return;
      event.preventDefault();
      if (!step) return answer(offered[current].value);
      current = (current + step + offered.length) % offered.length;
      draw();
    });
    narrow();
    return [input, list];
  });
}

/**
 * A field is {name, label, value}, with `options` for a menu. A value that is true or false makes a checkbox.
 * `act` is given the values and a function that shows its progress, and its result is the answer. If it fails, the
 * dialog stays open with the reason.
 */
export function ask(title, fields, { note, submit = "Save", act } = {}) {
  return openDialog(title, (answer) => {
    const inputs = fields.map(({ label, value = "", options, ...rest }) => {
      if (options)
        return h(
          "select",
          rest,
          options.map(([one, text]) => h("option", { value: one, selected: one === value }, text)),
        );
      return h(
        "input",
        typeof value === "boolean"
          ? { type: "checkbox", checked: value, ...rest }
          : { value, autocomplete: "off", ...rest },
      );
    });
    const status = h("div"),
      confirm = h("button.primary", submit);
    const onsubmit = async (event) => {
      event.preventDefault();
      const values = Object.fromEntries(
        inputs.map((input) => [input.name, input.type === "checkbox" ? input.checked : input.value.trim()]),
      );
      if (!act) return answer(values);
      confirm.disabled = true;
      try {
        answer(await act(values, (stage) => fill(status, h("p.soft", `${stage}…`))));
      } catch (error) {
        if (status.isConnected) fill(status, problem(error));
        else notify(error.message, { tone: "bad", stays: true });
        confirm.disabled = false;
      }
    };
    queueMicrotask(() => inputs[0]?.select?.());
    return h(
      "form",
      { onsubmit },
      note && h("p.soft", note),
      fields.map(({ label }, number) => h("label", h("span", label), inputs[number])),
      status,
      h(
        "footer",
        confirm,
        button("Cancel", () => answer()),
      ),
    );
  });
}
