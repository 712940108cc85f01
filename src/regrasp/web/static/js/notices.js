// Short messages in a corner. A failure stays until it is dealt with.
import { button, h, iconButton } from "./dom.js";

const SHOWN_MS = 5000;

/** `actions` maps labels to functions. A passing notice, or one of a disagreement, replaces the one before. */
export function notify(text, { tone = "plain", actions = {}, stays = false } = {}) {
  const area = document.getElementById("notices");
  const notice = h(
    `.notice.${tone}.${stays ? "stays" : ""}`,
    { role: tone === "bad" ? "alert" : "status" },
    h("span", text),
    Object.entries(actions).map(([label, act]) => button(label, () => (notice.remove(), act()))),
    stays && iconButton("close", "Dismiss", () => notice.remove()),
  );
  if (tone === "doubt") area.querySelector(".doubt")?.remove();
  if (!stays) {
    area.querySelectorAll(".notice:not(.stays)").forEach((old) => old.remove());
    setTimeout(() => notice.remove(), SHOWN_MS);
  }
  area.append(notice);
  return notice;
}

export const complain = (error) => error.name !== "AbortError" && notify(error.message, { tone: "bad" });

/** Shows a job's progress for as long as it runs. It gives undefined after a failure, which it shows. */
export async function withProgress(title, run) {
  const notice = notify(`${title}…`, { stays: true });
  try {
    return await run((stage) => (notice.firstChild.textContent = `${title}. ${stage}…`));
  } catch (error) {
    notify(error.message, { tone: "bad", stays: true });
  } finally {
    notice.remove();
  }
}
