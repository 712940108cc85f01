// Talking to the server.
import { setting } from "./dom.js";

export const chosenName = setting("reviewer", "");

/** The store, its vocabulary and the reviewer. */
export const session = {};
export const refreshSession = async () => Object.assign(session, await get("session"));

/** Parameters as a query string, without the empty ones. A list repeats its name. */
export function query(parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  const text = new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== "")).toString();
  return text && `?${text}`;
}

export async function request(url, options = {}) {
  // A tab keeps the name that it shows, whatever is chosen in another.
  const headers = {
    "X-Reviewer": encodeURIComponent(session.reviewer ?? chosenName.get()),
    "X-Shown-As": encodeURIComponent(session.reviewer ?? ""),
    ...options.headers,
  };
  const response = await fetch(url, { ...options, headers }).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The app cannot be reached. Is `regrasp review` still running?");
  });
  if (response.ok) return response;
  const unexplained = { error: `The app failed (${response.status}). The terminal has the details.` };
  const { error } = await response.json().catch(() => unexplained);
  throw Object.assign(new Error(error.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1))), {
    status: response.status,
  });
}

export const get = async (path, parameters, signal) =>
  (await request(`/api/${path}${query(parameters)}`, { signal })).json();

export async function post(path, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await request(`/api/${path}`, options)).json();
}

/** Starts a job and gives its result. `report` is told how far it is. */
export const runJob = async (path, body, report, signal) => followJob(await post(path, body), report, signal);

export async function followJob(job, report, signal) {
  while (job.state === "running") {
    report(job.total ? `${job.stage}: ${job.done} of ${job.total}` : job.stage);
    await new Promise((wake) => setTimeout(wake, 300));
    job = await get(`jobs/${job.number}`, {}, signal);
  }
  if (job.error) throw new Error(job.error);
  return job.result;
}

/** The part of an address that chooses episodes. */
export function selectionIn(search) {
  const parameters = new URLSearchParams(search);
  const single = ["q", "where", "like", "sort"].map((name) => [name, parameters.get(name) ?? ""]);
  return { f: parameters.getAll("f"), ...Object.fromEntries(single) };
}

export const isNarrowed = ({ f, q, where, like }) => Boolean(f.length || q || where || like);

export function go(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}
