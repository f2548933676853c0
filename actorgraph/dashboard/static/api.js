// Requests to the dashboard's own server. Addresses are relative, so it works under any prefix.

import { byId } from "./dom.js";

const TOKEN = `actorgraph token ${location.pathname}`;
const PATIENCE_MS = 15000;

export const useToken = (token) => sessionStorage.setItem(TOKEN, token);

/** Move a token out of the address, so that it is not left in the history or in a shared link. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  useToken(token);
  history.replaceState(null, "", location.pathname);
}
takeToken();
addEventListener("hashchange", takeToken);

async function request(path, options = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
  return body;
}

export const read = (name, query = {}) => request(`api/${name}?${new URLSearchParams(query)}`);

let toastTimer;

function toast(tone, text) {
  Object.assign(byId("toast"), { className: tone, textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").hidden = true), tone === "ok" ? 2500 : 10000);
}

/** Send a control, and say how it went. */
export async function control(order, success) {
  try {
    const headers = { "Content-Type": "application/json" };
    await request("api/control", { method: "POST", headers, body: JSON.stringify(order) });
    toast("ok", success);
  } catch (error) {
    toast("bad", error.message);
  }
}
