// Polls the gateway, and asks for a token where it wants one.

const POLL_MS = 1000;
const timeline = new Timeline();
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

async function poll() {
  try {
    const headers = token ? { authorization: `Bearer ${token}` } : undefined;
    const response = await fetch("status.json", { headers, signal: AbortSignal.timeout(5 * POLL_MS) });
    if (response.status === 401) {
      show("connection");
      return askForToken(true);
    }
    lastStatus = /** @type {Status} */ (await response.json());
  } catch {
    show("connection", badge("bad", "no answer, retrying"));
    byId("status").className = "outdated";
    return void setTimeout(poll, POLL_MS);
  }
  setTimeout(poll, POLL_MS);
  askForToken(false);
  show("connection", badge("good", "live"));
  byId("status").className = "";
  timeline.add(lastStatus);
  redraw();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  [token, tokenInput.value] = [tokenInput.value.trim(), ""];
  byId("login").hidden = true;
  poll();
});
byId("scope").addEventListener("change", redraw);
addEventListener("resize", redraw);
poll();
