// The pages that commands write with --report, drawn by the same code and shown in place.
import { go, runJob, session } from "../api.js";
import { button, empty, emptyStore, fill, h, problem } from "../dom.js";
import { onKey } from "../keys.js";
import { theme } from "../shell.js";

/** A report follows the system's theme by itself, and is told of one that was chosen here. */
export function framed(address, title, signal) {
  const frame = h("iframe.report", { src: address, title, sandbox: "allow-same-origin" });
  let darkRules = [];
  const follow = () => {
    const condition = { dark: "all", light: "not all" }[theme.get()] ?? "(prefers-color-scheme: dark)";
    for (const rule of darkRules) rule.media.mediaText = condition;
    frame.contentDocument.documentElement.style.colorScheme = theme.get();
  };
  frame.addEventListener("load", () => {
    const rules = [...frame.contentDocument.styleSheets].flatMap((sheet) => [...sheet.cssRules]);
    darkRules = rules.filter((rule) => rule.media?.mediaText.includes("dark"));
    follow();
    // The app's keys must also work while it has the focus.
    frame.contentDocument.addEventListener("keydown", onKey);
    frame.contentDocument.addEventListener("click", (event) => {
      const link = event.target.closest("a[href^='http']");
      if (!link) return;
      event.preventDefault();
      go(link.pathname + link.search);
    });
    frame.contentDocument.querySelector(".links")?.remove();
  });
  addEventListener("themechange", follow, { signal });
  return frame;
}

export async function showReport(page, kind, signal, instead = () => null) {
  if (!session.episodes) return fill(page, emptyStore());
  const stage = h("span", "Starting");
  fill(page, empty("Drawing the report", stage));
  try {
    const result = await runJob(`reports/${kind}`, {}, (text) => (stage.textContent = text), signal);
    const address = `/api/reports/${kind}/${result.commit}.html`,
      frame = framed(address, `The ${kind} report`, signal);
    frame.addEventListener("load", () => frame.focus()); // So that the arrows scroll it.
    fill(
      page,
      instead(result) ?? [
        frame,
        h("a.button.download", { href: address, target: "_blank", download: `${kind}.html` }, "Download"),
      ],
    );
  } catch (error) {
    if (!signal.aborted)
      fill(
        page,
        problem(
          error,
          button("Try again", () => showReport(page, kind, signal, instead)),
        ),
      );
  }
}

export const audit = (page, { signal }) => showReport(page, "audit", signal);

export const takeovers = (page, { signal }) =>
  showReport(page, "takeovers", signal, ({ policies }) =>
    policies
      ? null
      : empty(
          "No policy has run yet",
          "This page compares policies by how often a person had to take over. No episode here is a rollout or has a takeover.",
          [
            "Record some with ",
            h("code", "regrasp.Recorder"),
            ", or tick episodes in the list and label them ",
            h("code", "regime=rollout"),
            " and ",
            h("code", "policy=NAME"),
            ".",
          ],
        ),
  );
