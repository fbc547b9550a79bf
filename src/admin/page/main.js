// Polls the gateway, and asks for a token where it wants one.

const POLL_MS = 1000;
const tokenInput = /** @type {HTMLInputElement} */ (byId("token"));
let token = "";
/** @type {Status | undefined} */
let lastStatus;

function redraw() {
  if (lastStatus) showStatus(lastStatus, timeline);
}

/** @param {boolean} asking */
function askForToken(asking) {
  byId("login").hidden = !asking;
  byId("status").hidden = byId("scope").hidden = asking;
  byId("refused").hidden = !asking || token === "";
  if (asking) tokenInput.focus();
}

/** The status, or why there is none; nothing if a token is needed. @returns {Promise<Status | string | undefined>} */
async function fetchStatus() {
  try {
    const headers = token ? { authorization: `Bearer ${token}` } : undefined;
    const response = await fetch("status.json", { headers, signal: AbortSignal.timeout(5 * POLL_MS) });
    if (response.status === 401) return undefined;
    const isText = response.headers.get("content-type")?.startsWith("text/plain");
    if (response.status === 403) return `refused (HTTP 403)${isText ? `: ${(await response.text()).slice(0, 200)}` : ""}`;
    if (!response.ok) return `HTTP ${response.status} in place of the status, retrying`;
    const status = await response.json().catch(() => undefined);
    return status?.replica_id ? status : "the reply is not from cachegate, retrying";
  } catch {
    return lastStatus?.phase === "draining" ? "stopped after draining, retrying" : "no answer, retrying";
  }
}

/** @param {Status} status */
function stateBadge(status) {
  if (status.phase !== "serving") return badge("warn", status.phase === "draining" ? "draining" : "starting, not ready");
  return problemsOf(status, timeline).length > 0 ? badge("bad", "serving, with problems") : badge("good", "live");
}

async function poll() {
  const status = await fetchStatus();
  if (status === undefined) {
    show("connection");
    return askForToken(true);
  }
  setTimeout(poll, POLL_MS);
  byId("status").className = typeof status === "string" ? "outdated" : "";
  if (typeof status === "string") return show("connection", badge("bad", status));
  lastStatus = status;
  askForToken(false);
  timeline.add(status);
  show("connection", stateBadge(status));
  redraw();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  [token, tokenInput.value] = [tokenInput.value.trim(), ""];
  byId("login").hidden = true;
  poll();
});
// The address keeps the chosen namespace, for a reload or a link.
byId("scope").addEventListener("change", ({ target }) => (location.hash = /** @type {HTMLSelectElement} */ (target).value));
addEventListener("hashchange", redraw);
byId("filter").addEventListener("input", redraw);
byId("namespaces").addEventListener("click", ({ target }) => {
  const heading = /** @type {HTMLElement} */ (target).dataset.sort;
  if (!heading) return;
  sortBy(heading);
  redraw();
});
addEventListener("resize", redraw);
poll();
