// HTTP requests to the server that served the page. URLs are relative, so a proxy may add a path prefix.

const TOKEN_KEY = "stream-coreset token";
const TIMEOUT_MS = 90_000;
const GET_TIMEOUT_MS = 15_000;

export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }

  /** Whether the same request would fail again on the same data. */
  get isPermanent() {
    return this.code === "invalid" || this.code === "too_large";
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN_KEY) !== null;
export const storeToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

/** Move the token that `summarize --serve` prints from the URL to session storage. */
export function importUrlToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (token === null) return;
  storeToken(token);
  history.replaceState(null, "", location.pathname + location.hash);
}

export const getJson = (path, signal) => sendRequest(path, {}, signal, GET_TIMEOUT_MS);

export const postQuery = (name, body, signal) =>
  sendRequest(`v1/${name}`, { method: "POST", body: JSON.stringify({ timeout: 80, ...body }) }, signal, TIMEOUT_MS);

// Row ids above 2^53 would be rounded, so they stay text.
const preserveLargeId = (key, value, context) =>
  key === "id" && typeof value === "number" && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;

async function sendRequest(path, options, signal, timeoutMs) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN_KEY)}`;
  let response, body;
  try {
    const signals = [signal, AbortSignal.timeout(timeoutMs)].filter(Boolean);
    response = await fetch(path, { ...options, headers, signal: AbortSignal.any(signals) });
    body = JSON.parse(await response.text(), path === "v1/anomalies" ? preserveLargeId : undefined);
  } catch {
    signal?.throwIfAborted();
    throw new ApiError("unreachable", "the server cannot be reached");
  }
  if (!response.ok) throw new ApiError(body.code, body.error ?? `the server returned HTTP ${response.status}`);
  return body;
}
